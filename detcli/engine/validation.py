"""Running a model over a table, shared out among the processes."""

from detcli.data.cache import ImageCache
from detcli.engine.group import Group
from detcli.inference.predictor import Predictor
from detcli.metrics.results import Results


def detect_all(predictor: Predictor, images: ImageCache, group: Group) -> Results:
    """Every image's detections exactly once and in table order, on every rank."""
    rows = range(group.rank, len(images.table), group.size)
    results = Results.join(group.gather(predictor.results(images, rows)))
    return results.select(results.image.argsort(kind="stable")) if group.size > 1 else results
