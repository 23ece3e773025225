// Drawing boxes over a part of an image, in the image's own pixels.
const embedded = readData("pictures");
const chosenFiles = new Map(); // by their paths under the folder that the user chose

// Where to load an image from: the chosen folder, or else the place where it was scored.
function address(image) {
  // Unlike decodeURIComponent, this accepts the bytes of a name that is not UTF-8.
  const path = image.address ? new URLSearchParams(`p=${image.address}`).get("p") : image.name;
  const parts = path.split("/");
  const file = parts.map((_, n) => chosenFiles.get(parts.slice(n).join("/"))).find(Boolean);
  if (file) return (file.address ??= URL.createObjectURL(file));
  return location.protocol === "file:" ? image.address : "";
}

function chooseFiles(files) {
  chosenFiles.clear();
  for (const file of files) chosenFiles.set(file.webkitRelativePath.replace(/^[^/]*\//, ""), file);
}

// As `crops.windows_around`, for a box and its target.
function windowAround({ xyxy, target, image }) {
  const other = target?.xyxy ?? xyxy;
  const spans = [0, 1].map((n) => [Math.min(xyxy[n], other[n]), Math.max(xyxy[n + 2], other[n + 2])]);
  const side = Math.max(...spans.map(([low, high]) => 1.8 * (high - low)), 64);
  const [[x, width], [y, height]] = spans.map(([low, high], n) => {
    const limit = image.size[n] || Infinity;
    const extent = Math.min(side, limit);
    return [Math.max(Math.min((low + high - extent) / 2, limit - extent), 0), extent];
  });
  return [x, y, width, height];
}

// The whole image. Labels that state no size get one from their boxes.
function wholeWindow({ size, boxes }) {
  return [0, 0, ...size.map((side, n) => side || boxes.reduce((most, box) => Math.max(most, box.xyxy[n + 2]), 1))];
}

// `stored` is an embedded [window, address], if there is one. The image's file is loaded only
// `fromDisk`, and then lies over it. Each of the `outlines` is [xyxy, CSS classes, tooltip].
function picture(image, part, stored, fromDisk, outlines) {
  const area = ([x, y, width, height]) => ({ x, y, width, height });
  const layer = (place, href) => svg("image", { ...area(place), href, preserveAspectRatio: "none" });
  // The inner element cuts off what lies outside that part.
  const inside = svg("svg", { ...area(part), viewBox: part.join(" ") });
  const frame = html("span", { class: "picture" }, svg("svg", { viewBox: part.join(" "), "aria-hidden": true }, inside));
  const absent = () => frame.classList.toggle("absent", stored?.[0].join() !== part.join());
  if (stored) inside.append(layer(...stored));
  if (fromDisk && address(image)) {
    inside.appendChild(layer(wholeWindow(image), address(image))).addEventListener("error", absent);
  } else if (fromDisk) {
    absent();
  }
  for (const [[x1, y1, x2, y2], classes, tooltip] of outlines) {
    const place = area([x1, y1, x2 - x1, y2 - y1]);
    inside.append(svg("g", { class: classes }, svg("rect", place), svg("rect", place, svg("title", {}, tooltip))));
  }
  return frame;
}
