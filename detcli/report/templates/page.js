// What all sections share: copying commands, sorting tables, and moving by arrow keys.
// The page's scripts are joined into one module. Users' text only ever goes into text nodes.
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const readData = (name) => JSON.parse(byId(`${name}-data`).textContent);
const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// One word for the shell of the machine that wrote the report, as `console.command_line` has it.
function quoted(word) {
  if ("windows" in document.body.dataset) return /^[\w.:/\\-]+$/.test(word) ? word : `"${word}"`;
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}

async function copy(button, text) {
  const title = (button.dataset.title ??= button.textContent);
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = title), 1500);
  } catch {
    prompt("The browser keeps this page from the clipboard. Copy from here:", text);
  }
}

for (const button of all(".copy")) {
  button.addEventListener("click", () => copy(button, button.previousElementSibling.textContent));
}

for (const field of all("[data-fills]")) {
  field.addEventListener("input", () => {
    for (const blank of all("var").filter((word) => word.dataset.blank === field.dataset.fills)) {
      blank.textContent = quoted(field.value.trim() || field.placeholder);
    }
  });
}

// Sort a table by the column that its heading marks, if any. Cells without a number go last.
function sortRows(table) {
  const heading = table.querySelector("[aria-sort]");
  if (!heading) return;
  const sign = heading.getAttribute("aria-sort") === "ascending" ? 1 : -1;
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const number = (row) => parseFloat(text(row).replaceAll(",", ""));
  const byName = (a, b) => sign * text(a).localeCompare(text(b), "en", { numeric: true });
  const byNumber = (a, b) => isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b));
  for (const body of table.tBodies) body.append(...[...body.rows].sort(heading.cellIndex ? byNumber : byName));
}

for (const button of all(".sort")) {
  button.addEventListener("click", () => {
    const [heading, table] = [button.parentElement, button.closest("table")];
    const order = heading.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
    table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
    sortRows(table);
  });
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const modified = (event) => event.altKey || event.ctrlKey || event.metaKey;

// Of the `stops` that lie in a direction, the nearest one; first of those in the same row or column.
function neighbour(from, stops, [dx, dy]) {
  const centre = (stop) => {
    const { x, y, width, height } = (stop.closest("td, th") ?? stop).getBoundingClientRect();
    return [x + width / 2, y + height / 2];
  };
  const [x0, y0] = centre(from);
  const ahead = stops.flatMap((stop) => {
    const [x, y] = centre(stop);
    const [along, across] = [(x - x0) * dx + (y - y0) * dy, Math.abs((x - x0) * dy + (y - y0) * dx)];
    return along > 2 ? [{ stop, distance: along + 100 * across }] : [];
  });
  return ahead.sort((a, b) => a.distance - b.distance)[0]?.stop;
}

for (const area of all(".arrows")) {
  area.addEventListener("keydown", (event) => {
    if (!(event.key in ARROWS) || modified(event)) return;
    event.preventDefault();
    neighbour(event.target, all("a, button", area), ARROWS[event.key])?.focus();
  });
}

// The confusion matrix has hundreds of links, so Tab stops at one of them.
for (const link of all(".one-stop a").slice(1)) link.tabIndex = -1;
