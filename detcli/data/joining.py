"""Several datasets as one: classes joined by name, and each image taken once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detcli.data.classes import match_classes
from detcli.data.table import Id, Problems, Table, join_tables, with_distinct_ids
from detcli.data.tree import digest_of


def joint_classes(firsts: Sequence[Table]) -> tuple[list[str], list[Id], list[list[int]]]:
    """Given a table of each dataset: all classes, their category ids, and each dataset's places in
    them. The first spelling of a name stays, and so does an id that no earlier class has."""
    classes: list[str] = []
    ids: list[Id] = []
    places = []
    for table in firsts:
        own = match_classes(table.classes, classes)
        taken = set(map(str, ids))
        free = max((i for i in (*ids, *table.category_ids) if isinstance(i, int)), default=0) + 1
        for label, (name, id_) in enumerate(zip(table.classes, table.category_ids)):
            if own[label] < 0:
                if str(id_) in taken:
                    id_, free = free, free + 1
                own[label] = len(classes)
                classes.append(name)
                ids.append(id_)
        places.append(own)
    return classes, ids, places


def join_once(tables: Sequence[Table], problems: Problems) -> Table:
    """One split of several datasets, on the same classes. An image that an earlier dataset has
    gives that one only the boxes of classes that it has none of. A model's labels give way to
    checked ones, in whichever dataset."""
    whole = join_tables(tables)
    dataset = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    first = _first_rows(whole, dataset)
    superseded = whole.model_labelled & np.isin(first, first[~whole.model_labelled])
    if superseded.any():
        whole = whole.select_images(~superseded)
        first = _first_rows(whole, dataset[~superseded])
    for row in np.flatnonzero(first != np.arange(len(whole))):
        message = f"is also {whole.files[first[row]] or 'in an earlier dataset'}; taken once"
        problems.add("images in two datasets", whole.files[row] or whole.names[row], message)
    keep = first == np.arange(len(whole))
    if keep.all():
        return whole
    # Boxes are in dataset order, so the first box of an image and class names their owner.
    pairs = first[whole.image] * len(whole.classes) + whole.label
    _, starts, group = np.unique(pairs, return_index=True, return_inverse=True)
    merged = whole.select_boxes(whole.image == whole.image[starts][group])
    regions = np.unique(np.column_stack([first[whole.region_image], whole.region_xywh]), axis=0)
    merged = replace(
        merged,
        image=first[merged.image],
        ids=np.concatenate([table.ids for table in tables])[~superseded],
        region_image=regions[:, 0].astype(np.int64),
        region_xywh=regions[:, 1:],
    )
    return with_distinct_ids(
        merged.select_boxes(np.argsort(merged.image, kind="stable")).select_images(keep)
    )


def _first_rows(table: Table, dataset: np.ndarray) -> np.ndarray:
    """(N,) each image's row in the first dataset that has it, given the `dataset` (N,) of each row.

    Only files that share their mark with one of another dataset are read.
    """
    owners = np.unique(np.column_stack([table.marks, dataset]), axis=0)[:, 0]
    shared = np.isin(table.marks, owners[1:][owners[1:] == owners[:-1]])
    first, seen = np.arange(len(table)), dict[object, int]()
    for row in np.flatnonzero(shared).tolist():
        file = table.files[row]
        other = seen.setdefault(
            digest_of(file) if file else (table.names[row], table.sources[row]), row
        )
        if dataset[other] < dataset[row]:
            first[row] = other
    return first
