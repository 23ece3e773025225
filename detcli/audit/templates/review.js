// Each card has a row of the sheet, whose cells are safe for a spreadsheet already.
const { key, columns, rows, classes } = JSON.parse(document.getElementById("data").textContent);
const [filter, tally, saveButton] = ["kind", "tally", "save"].map((id) => document.getElementById(id));
const cards = [...document.querySelectorAll("article")].map((element, n) => {
  const row = Object.fromEntries(columns.map((column, place) => [column, rows[n][place]]));
  // A decision belongs to the suspect and not to its rank, which another audit would change.
  const { score, judge, ...identity } = row;
  return { element, row, id: JSON.stringify(identity), menu: element.querySelector("select") };
});
const repeats = new Map(); // three equal labels give two equal suspects
for (const card of cards) {
  repeats.set(card.id, (repeats.get(card.id) ?? 0) + 1);
  card.id += repeats.get(card.id);
}
let current = cards[0];

// One entry per suspect, so that two tabs do not overwrite each other's decisions.
function stored(name, value) {
  const entry = `detcli-audit ${key} ${name}`;
  try {
    if (value === undefined) return JSON.parse(localStorage.getItem(entry)) ?? {};
    localStorage.setItem(entry, JSON.stringify(value));
  } catch {
    document.getElementById("forgetful").hidden = false;
  }
  return {};
}

// Menus are filled when they are first used: a thousand of them would slow the page.
function fillMenu({ menu, row }) {
  if (menu.length > 1) return;
  menu.replaceChildren(...classes.map(([cell, name]) => new Option(name, cell)));
  menu.value = row.suggestion;
}

function draw(card) {
  for (const button of card.element.querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button.value === card.row.accept);
  }
  if (card.menu && card.menu.value !== card.row.suggestion) fillMenu(card);
}

function drawTally() {
  const count = (answer) => cards.filter((card) => card.row.accept === answer).length;
  tally.textContent = `${count("yes")} accepted, ${count("no")} rejected, ${count("")} left`;
  saveButton.disabled = count("yes") === 0;
}

function change(card, cells) {
  const { accept, suggestion } = Object.assign(card.row, cells);
  stored(card.id, { accept, suggestion });
  draw(card);
  drawTally();
}

function select(card) {
  current.element.classList.remove("current");
  current = card;
  card.element.classList.add("current");
  stored("place", { id: card.id, kind: filter.value });
}

function show(card) {
  select(card);
  card.element.focus({ preventScroll: true });
  card.element.scrollIntoView({ block: "nearest" });
}

function move(step) {
  const shown = cards.filter((card) => !card.element.hidden);
  show(shown[shown.indexOf(current) + step] ?? current);
}

function decide(accept) {
  change(current, { accept });
  move(1);
}

function applyFilter() {
  for (const { element, row } of cards) element.hidden = ![row.kind, ""].includes(filter.value);
  select(current.element.hidden ? cards.find((card) => !card.element.hidden) : current);
}

function save() {
  const line = (cells) => cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n";
  const decided = cards.filter((card) => card.row.accept).map((card) => Object.values(card.row));
  const text = [columns, ...decided].map(line).join("");
  const link = document.createElement("a");
  // Excel needs the byte-order mark to read UTF-8.
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  link.download = "fixes.csv";
  link.click();
}

const actions = {
  a: () => decide("yes"),
  r: () => decide("no"),
  u: () => change(current, { accept: "" }),
  j: () => move(1),
  k: () => move(-1),
  arrowright: () => move(1),
  arrowleft: () => move(-1),
  c: () => current.menu?.focus(),
  h: () => document.body.classList.toggle("bare"),
  s: () => saveButton.click(),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  // In a menu, letters choose a class. Enter and Escape lead back to the card.
  const leave = { enter: () => show(current), escape: () => show(current) };
  const name = event.key.toLowerCase();
  const action = (event.target.matches("select") ? leave : actions)[name];
  if (!action) return;
  event.preventDefault();
  if (!(event.repeat && ["a", "r", "s"].includes(name))) action();
});

for (const card of cards) {
  card.element.addEventListener("focusin", () => select(card));
  for (const button of card.element.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      select(card);
      if (card.row.accept === button.value) change(card, { accept: "" });
      else decide(button.value);
    });
  }
  for (const event of ["pointerdown", "focus"]) card.menu?.addEventListener(event, () => fillMenu(card));
  card.menu?.addEventListener("change", () => change(card, { suggestion: card.menu.value }));
  Object.assign(card.row, stored(card.id));
  draw(card);
}
filter.addEventListener("change", applyFilter);
saveButton.addEventListener("click", save);

history.scrollRestoration = "manual";
const place = stored("place");
filter.value = cards.some((card) => card.row.kind === place.kind) ? place.kind : "";
current = cards.find((card) => card.id === place.id) ?? current;
applyFilter();
drawTally();
if (current !== cards[0]) show(current);
