// The list of cases, its filter, and the viewer. cases.py describes the columns.
const columns = readData("cases");
const { classes } = columns;
const [TP, FN, IGNORED] = ["true positive", "false negative", "ignored"];
const NO_CLASS = classes.length; // in the confusion matrix
const form = byId("filter");
const viewer = byId("viewer");

// An object has the kind FN, but is a case only at scores above the one that it is `foundAt`.
const boxes = [];
const images = columns.images.name.map((name, place) => {
  const { file, size, boxes: counts } = columns.images;
  const image = { place, name, address: file[place] && columns.folder + file[place], size: size[place], boxes: [] };
  while (image.boxes.length < counts[place]) {
    const row = boxes.length;
    const box = {
      row,
      image,
      label: columns.label[row],
      kind: columns.kinds[columns.kind[row]],
      score: columns.score[row],
      xyxy: columns.xyxy.slice(4 * row, 4 * row + 4),
      target: columns.back[row] ? boxes[row - columns.back[row]] : null,
      foundAt: -Infinity,
      nearest: null, // the best detection that is aimed at it
    };
    if (box.kind === TP) box.target.foundAt = box.score;
    if (box.target && !(box.target.nearest?.score >= box.score)) box.target.nearest = box;
    boxes.push(box);
    image.boxes.push(box);
  }
  return image;
});
const suspects = new Set(columns.suspect.map((row) => boxes[row]));
const confused = new Set(columns.confused.flatMap((row) => [boxes[row], boxes[row].target]));

// As `Cases.at_threshold`, so that the first cases are those whose crops are embedded.
const boxArea = ({ xyxy }) => (xyxy[2] - xyxy[0]) * (xyxy[3] - xyxy[1]);
const ordered = [
  ...boxes.filter((box) => box.kind !== FN && box.kind !== IGNORED).sort((a, b) => b.score - a.score),
  ...boxes.filter((box) => box.kind === FN).sort((a, b) => boxArea(b) - boxArea(a)),
];

const GROUPS = {
  "all errors": (box) => box.kind !== TP,
  "false positive": (box) => box.kind !== TP && box.kind !== FN,
  "likely label mistake": (box) => suspects.has(box),
};
const ofKind = (kind) => GROUPS[kind] ?? ((box) => box.kind === kind);
const isCase = (box) => (box.kind === FN ? box.foundAt < state.score : box.kind !== IGNORED && box.score >= state.score);

// Whether a case counts in a cell of the confusion matrix, as in `Analysis.confusion`.
function inCell(box, [truth, said]) {
  if (box.kind === FN) return said === NO_CLASS && truth === box.label && !confused.has(box);
  return said === box.label && truth === (box.kind === TP || confused.has(box) ? box.target.label : NO_CLASS);
}

// `items` are boxes, or in the view of whole images those images, whose cases are then `picked`.
// `shown` is the place of the item in the viewer.
const state = { score: columns.threshold, label: null, cell: null, items: [], picked: new Set(), page: 0, shown: 0 };
const wholeImages = () => form.view.value === "images";
const pageSize = () => (wholeImages() ? 12 : 30);
const pageCount = () => Math.max(Math.ceil(state.items.length / pageSize()), 1);

function applyFilter(page = 0) {
  const part = form.file.value.trim().toLowerCase();
  const named = images.map((image) => image.name.toLowerCase().includes(part));
  state.score = Math.round(1000 * form.score.valueAsNumber);
  state.label = form.class.value === "" ? null : Number(form.class.value);
  const cases = ordered.filter((box) => isCase(box) && named[box.image.place] && (state.label ?? box.label) === box.label);
  for (const radio of form.kind) {
    radio.nextElementSibling.textContent = count(cases.filter(ofKind(radio.value)).length);
    if (state.cell) radio.checked = false;
  }
  const wanted = cases.filter(state.cell ? (box) => inCell(box, state.cell) : ofKind(form.kind.value));
  const perImage = images.map(() => 0);
  for (const box of wanted) perImage[box.image.place] += 1;
  const worst = images.filter((image) => perImage[image.place]).sort((a, b) => perImage[b.place] - perImage[a.place]);
  state.items = wholeImages() ? worst : wanted;
  state.picked = new Set(wholeImages() ? wanted : []);
  byId("shown").textContent = (state.score / 1000).toFixed(3);
  byId("found").textContent = `${cellTitle()}${plural(wanted.length, "case")} in ${plural(worst.length, "image")}`;
  showPage(page);
}

function cellTitle() {
  if (!state.cell) return "";
  const [truth, said] = state.cell.map((label) => classes[label]);
  return `${truth ?? "No object"}, ${said === undefined ? "not detected" : `detected as ${said}`}: `;
}

function showPage(page) {
  state.page = Math.max(Math.min(page, pageCount() - 1), 0);
  const first = state.page * pageSize();
  const cards = state.items.slice(first, first + pageSize()).map((item, n) => card(item, first + n));
  byId("gallery").replaceChildren(...(cards.length ? cards : [html("p", { class: "quiet" }, "None at this score.")]));
  byId("gallery").classList.toggle("large", wholeImages());
  Object.assign(byId("page"), { max: pageCount(), value: state.page + 1 });
  byId("pages").textContent = count(pageCount());
  byId("page-back").disabled = state.page === 0;
  byId("page-on").disabled = state.page === pageCount() - 1;
  byId("copy-names").disabled = !cards.length;
}

function card(item, place) {
  const [title, detail] = describe(item);
  const image = item.image ?? item;
  const file = html("span", { class: "file", title: image.name }, image.name);
  const button = html("button", { class: "card" }, draw(item, false), html("b", {}, title), html("span", {}, detail), file);
  button.addEventListener("click", () => view(place));
  return button;
}

// A title, and a line more, on a box or an image.
function describe(item) {
  if (!item.image) {
    const cases = item.boxes.filter((box) => isCase(box) && (state.label ?? box.label) === box.label);
    const [tp, fp, fn] = [TP, "false positive", FN].map((kind) => plural(cases.filter(ofKind(kind)).length, kind));
    return [`${fp}, ${fn}`, tp];
  }
  const scored = (box) => `${classes[box.label]} ${(box.score / 1000).toFixed(3)}`;
  const { kind, label, target, nearest } = item;
  if (kind === IGNORED) return [classes[label], "ignored"];
  if (kind === FN && !isCase(item)) return [classes[label], "label"];
  if (kind === FN) return [classes[label], nearest ? `${FN}; nearest: ${scored(nearest)}` : FN];
  return [scored(item), target && target.label !== label ? `${kind}; labelled ${classes[target.label]}` : kind];
}

function outline(box, style = "") {
  const colour = { [TP]: "tp", [IGNORED]: "ignored", [FN]: isCase(box) ? "fn" : "truth" }[box.kind] ?? "fp";
  return [box.xyxy, `${colour} ${style}`, describe(box).join(": ")];
}

// A card shows what the filter picks, and what explains it. The viewer adds all other boxes.
function draw(item, inViewer, whole = false) {
  const image = item.image ?? item;
  const around = inViewer ? image.boxes.filter((box) => isCase(box) || [FN, IGNORED].includes(box.kind)) : [];
  const storedWhole = embedded.whole[image.place];
  // A browser shows a JPEG as the model saw it, but not a file of 16 bits.
  const sharper = inViewer && /\.jpe?g$/i.test(image.address);
  if (!item.image) {
    const outlines = [
      ...around.filter((box) => !state.picked.has(box)).map((box) => outline(box, "thin faint")),
      ...image.boxes.filter((box) => state.picked.has(box)).map((box) => outline(box, "thin")),
    ];
    return picture(image, wholeWindow(image), storedWhole, !storedWhole || sharper, outlines);
  }
  const rival = (item.target ?? item).nearest;
  const others = new Set(rival && isCase(rival) ? [...around, rival] : around);
  const outlines = [...others].filter((box) => box !== item && box !== item.target).map((box) => outline(box, "thin faint"));
  if (item.target) outlines.push([item.target.xyxy, "truth", `${classes[item.target.label]}: label`]);
  outlines.push(outline(item));
  const crop = embedded.crops[item.row];
  const [part, stored] = whole ? [wholeWindow(image), storedWhole] : [crop?.[0] ?? windowAround(item), crop];
  return picture(image, part, stored ?? crop, !stored || sharper, outlines);
}

const pressed = (id) => byId(id).getAttribute("aria-pressed") === "true";

function view(place) {
  state.shown = Math.max(Math.min(place, state.items.length - 1), 0);
  const item = state.items[state.shown];
  const image = item.image ?? item;
  const name = address(image) ? html("a", { href: address(image), target: "_blank" }, image.name) : image.name;
  byId("viewer-title").textContent = describe(item).join(" · ");
  byId("viewer-file").replaceChildren(name, item.xyxy ? ` at [${item.xyxy.join(", ")}]` : "");
  byId("place").textContent = `${count(state.shown + 1)} of ${count(state.items.length)}`;
  byId("whole").hidden = wholeImages();
  byId("stage").replaceChildren(draw(item, true, pressed("whole")));
  byId("stage").classList.toggle("bare", !pressed("boxes"));
  if (viewer.open) return;
  viewer.showModal();
  byId("on").focus();
}

// The address holds the filter, so that a link, a reload and the Back button all restore it.
function readAddress() {
  const query = new URLSearchParams(location.hash.split("?")[1]);
  form.reset();
  for (const name of ["class", "kind", "view", "file", "score"]) {
    if (query.has(name)) form[name].value = query.get(name);
  }
  state.cell = query.has("truth") ? [Number(query.get("truth")), Number(query.get("said"))] : null;
  applyFilter(Number(query.get("page") ?? 1) - 1 || 0);
}

function writeAddress() {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  if (state.cell) ["truth", "said"].forEach((name, n) => query.set(name, state.cell[n]));
  query.set("page", state.page + 1);
  history.replaceState(null, "", `#cases?${query}`);
}

function toHeading() {
  byId("cases").scrollIntoView();
  byId("cases").querySelector("h2").focus({ preventScroll: true });
}

function turnTo(page) {
  showPage(page);
  writeAddress();
  byId("found").scrollIntoView();
  byId("gallery").querySelector("button")?.focus({ preventScroll: true });
}

for (const link of all('a[href^="#cases?"]')) {
  link.addEventListener("click", (event) => {
    if (modified(event)) return;
    event.preventDefault();
    history.pushState(null, "", link.hash);
    readAddress();
    toHeading();
  });
}
addEventListener("popstate", () => location.hash.startsWith("#cases?") && readAddress());
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", (event) => {
  if (event.target.name !== "view") state.cell = null;
  if (!state.cell && !form.kind.value) form.kind.value = "all errors";
  applyFilter();
});
form.addEventListener("change", writeAddress);
byId("page-back").addEventListener("click", () => turnTo(state.page - 1));
byId("page-on").addEventListener("click", () => turnTo(state.page + 1));
byId("page").addEventListener("change", () => {
  showPage(Math.round(byId("page").valueAsNumber) - 1 || 0);
  writeAddress();
});
byId("copy-names").addEventListener("click", () => {
  const names = [...new Set(state.items.map((item) => item.image ?? item))].map((image) => image.name);
  copy(byId("copy-names"), names.join("\n"));
});
byId("choose").addEventListener("click", () => byId("folder").click());
byId("folder").addEventListener("change", () => {
  chooseFiles(byId("folder").files);
  showPage(state.page);
});

byId("back").addEventListener("click", () => view(state.shown - 1));
byId("on").addEventListener("click", () => view(state.shown + 1));
byId("close").addEventListener("click", () => viewer.close());
for (const id of ["whole", "boxes"]) {
  byId(id).addEventListener("click", () => {
    byId(id).setAttribute("aria-pressed", !pressed(id));
    view(state.shown);
  });
}
viewer.addEventListener("keydown", (event) => {
  const id = { arrowleft: "back", arrowright: "on", w: "whole", b: "boxes" }[event.key.toLowerCase()];
  if (id && !modified(event)) byId(id).click();
});
viewer.addEventListener("click", (event) => event.target === viewer && viewer.close()); // the backdrop
viewer.addEventListener("close", () => {
  const page = Math.floor(state.shown / pageSize());
  if (page !== state.page) turnTo(page);
  byId("gallery").children[state.shown % pageSize()].focus();
});

readAddress();
if (location.hash.startsWith("#cases?")) toHeading();
