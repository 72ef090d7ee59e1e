// Draws the boxes that page.py has laid out. Users' text only ever becomes text nodes.
"use strict";

const $ = (id) => document.getElementById(id);
const { boxes, root, edges, colours } = JSON.parse($("data").textContent);
const PAD = 14, LINE = 15, HEADER = 22, CHARACTER = 7.3, PORT = 8;
const FIRST_BOXES = 40, MAX_ROWS = 100, READABLE = 0.75;

const whole = boxes[root];
const opened = new Set([whole]);
const view = { x: 0, y: 0, scale: 1 };
let selected = null;
let matches = new Set();

const childrenOf = (box) => box.children.map((number) => boxes[number]);
const ancestorsOf = (box) =>
  box.parent === null ? [] : [...ancestorsOf(boxes[box.parent]), boxes[box.parent]];
const titleOf = (box) => [box.name, box.label].filter(Boolean).join(" ");

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Layout

// A map of one coordinate that widens each span by its factor and keeps all in order,
// so that boxes which were apart stay apart.
function stretching(spans) {
  const cuts = [...new Set(spans.flatMap(([start, end]) => [start, end]))].sort((a, b) => a - b);
  const pieces = cuts.slice(1).map((end, i) => {
    const over = spans.filter((span) => span[0] <= cuts[i] && end <= span[1]);
    return [cuts[i], end, Math.max(1, ...over.map((span) => span[2])) - 1];
  });
  return (at) =>
    pieces.reduce((sum, [start, end, gain]) =>
      sum + gain * Math.max(0, Math.min(at, end) - start), at);
}

// Sets the size at which a box is shown, and where the ends within it then lie.
function measure(box) {
  box.shown = box.size;
  if (!opened.has(box) || !box.ends) return;
  childrenOf(box).forEach(measure);
  const ends = box.ends.map(([kind, number, ...centre]) => {
    const { size, shown } = kind === "box" ? boxes[number] : { size: [PORT, PORT], shown: [PORT, PORT] };
    return { kind, box: boxes[number], centre, size, shown };
  });
  const span = (end, d) =>
    [end.centre[d] - end.size[d] / 2, end.centre[d] + end.size[d] / 2, end.shown[d] / end.size[d]];
  const grown = ends.filter((end) => end.shown !== end.size && end.kind === "box");
  const maps = [0, 1].map((d) => stretching(grown.map((end) => span(end, d))));
  const inner = maps.map((map, d) => map(box.extent[d]));
  const heading = (box.lines.join("  ").length + 3) * CHARACTER;
  box.shown = [Math.max(inner[0], heading) + 2 * PAD, Math.max(inner[1] + HEADER + PAD, box.size[1])];
  const offset = [(box.shown[0] - inner[0]) / 2, HEADER];
  box.move = (point) => point.map((at, d) => maps[d](at) + offset[d]);
  for (const end of ends) {
    end.at = maps.map((map, d) => (map(span(end, d)[0]) + map(span(end, d)[1])) / 2 + offset[d]);
  }
  box.placed = ends;
}

// Drawing

function drawLink(parent, group, [tail, head, label, labelAt, points]) {
  const moved = points.map(group.move);
  // Each end follows its box, and takes the nearest control point along.
  for (const [end, i, next] of [[tail, 0, 1], [head, points.length - 1, points.length - 2]]) {
    const { at, centre, size, shown } = group.placed[end];
    const along = (d) => Math.max(-0.5, Math.min(0.5, (points[i][d] - centre[d]) / size[d]));
    const place = at.map((c, d) => c + along(d) * shown[d]);
    moved[next][0] += place[0] - moved[i][0];
    moved[i] = place;
  }
  add(parent, "path", { class: "link", d: `M${moved[0]}C${moved.slice(1).join(" ")}` });
  // Graphviz gives the centre of a label whose left end touches its edge.
  const [x, y] = group.move([labelAt[0] - label.length * 3, labelAt[1]]);
  add(parent, "text", { class: "axes", x: x + 2, y: y + 3 }, label);
}

function drawInside(parent, group) {
  for (const link of group.links ?? []) drawLink(parent, group, link);
  for (const { kind, box, at, shown } of group.placed ?? []) {
    if (kind === "box") {
      drawBox(parent, box, at.map((c, d) => c - shown[d] / 2), group.corner);
    } else {
      const port = add(parent, "circle", { class: "port", cx: at[0], cy: at[1], r: PORT / 2 });
      add(port, "title", {}, kind === "in" ? `from ${titleOf(box)}` : "used outside");
      port.onclick = () => reveal(box);
    }
  }
}

function drawBox(parent, box, [x, y], origin) {
  const [width, height] = box.shown;
  const isOpen = opened.has(box);
  box.corner = [origin[0] + x, origin[1] + y];
  const marks = [box.kind, isOpen && "open", box === selected && "selected", matches.has(box) && "match"];
  const place = add(parent, "g", { transform: `translate(${x} ${y})` });
  const g = add(place, "g", { class: ["box", ...marks.filter(Boolean)].join(" ") });
  if (Object.hasOwn(colours, box.device)) g.style.setProperty("--device", colours[box.device]);
  add(g, "rect", { class: "frame", width, height, rx: box.kind === "leaf" ? 0 : 6 });
  if (box.seconds && !isOpen) {
    const share = ((width - 8) * box.seconds) / whole.seconds;
    add(g, "rect", { class: "share", x: 4, y: height - 5, width: share, height: 3 });
  }
  const indent = box.children.length ? 24 : 12;
  (isOpen ? [box.lines.join("  ")] : box.lines).forEach((line, i) =>
    add(g, "text", { x: indent, y: 17 + i * LINE }, line));
  g.onclick = () => select(box);
  if (!box.children.length) return;
  add(g, "text", { x: 9, y: 17 }, isOpen ? "−" : "+");
  add(g, "rect", { class: "toggle", width: indent, height: HEADER + 2 }).onclick = () => toggle(box);
  if (isOpen) drawInside(place, box);
}

function draw() {
  measure(whole);
  whole.corner = [0, 0];
  $("view").replaceChildren();
  drawInside($("view"), whole);
}

// Moving about

function look(x, y, scale) {
  Object.assign(view, { x, y, scale });
  $("view").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

function zoom(factor, x = $("canvas").clientWidth / 2, y = $("canvas").clientHeight / 2) {
  const by = Math.min(4, Math.max(0.002, view.scale * factor)) / view.scale;
  look(x - (x - view.x) * by, y - (y - view.y) * by, view.scale * by);
}

// Centres a box, or shows its top if it does not fit at the least scale.
function frame(box, least) {
  const room = [$("canvas").clientWidth, $("canvas").clientHeight];
  const fitting = Math.min(...room.map((length, d) => (length - 60) / box.shown[d]));
  const scale = Math.max(least, Math.min(1.1, fitting));
  const [x, y] = room.map((length, d) => (length - scale * box.shown[d]) / 2);
  look(x - scale * box.corner[0], Math.max(y, 30) - scale * box.corner[1], scale);
}

function toggle(box) {
  const middle = () => [box.corner[0] + box.shown[0] / 2, box.corner[1]];
  const before = middle();
  if (!opened.delete(box)) opened.add(box);
  draw();
  const [dx, dy] = middle().map((at, d) => view.scale * (before[d] - at));
  look(view.x + dx, view.y + dy, view.scale);
}

function openOnly(groups) {
  opened.clear();
  for (const box of [whole, ...groups]) opened.add(box);
  draw();
  frame(whole, READABLE);
}

function reveal(box) {
  for (const above of ancestorsOf(box)) opened.add(above);
  select(box);
  frame(box, READABLE);
}

// The side panel

function addRow(parent, box, note) {
  const row = add(parent, "button", { class: "row" });
  const scopes = ancestorsOf(box).filter((above) => (above.kind === "scope" ? above !== whole : above.name));
  add(row, "span", {}, [...scopes.slice(-2).map((above) => above.name || above.label), titleOf(box)].join(" / "));
  add(row, "span", {}, note);
  row.onclick = () => reveal(box);
}

function select(box) {
  selected = box;
  draw();
  const details = $("details");
  details.replaceChildren();
  add(details, "h2", {}, titleOf(box));
  const share = box.seconds ? ` (${((100 * box.seconds) / whole.seconds).toFixed(1)}%)` : "";
  const facts = add(details, "dl");
  for (const [key, value] of [["time", box.time + share], ["device", box.device], ...Object.entries(box.facts)]) {
    if (!value) continue;
    add(facts, "dt", {}, key);
    add(facts, "dd", {}, value);
  }
  const isInside = (number) => boxes[number] === box || ancestorsOf(boxes[number]).includes(box);
  for (const [title, far, near] of [["Reads", 0, 1], ["Is read by", 1, 0]]) {
    const crossing = edges.filter((edge) => isInside(edge[near]) && !isInside(edge[far]));
    const others = [...new Map(crossing.map((edge) => [edge[far], edge[2]]))];
    if (others.length) add(details, "h2", {}, title);
    for (const [number, type] of others.slice(0, MAX_ROWS)) addRow(details, boxes[number], type);
  }
  const kernel = [...ancestorsOf(box), box].find((each) => each.code);
  if (kernel) {
    add(details, "h2", {}, "Kernel");
    add(details, "pre", {}, kernel.code);
  }
}

// Lists what the search finds, or without one the slowest kernels.
function list() {
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const hasWords = (box) => {
    const text = [titleOf(box), box.device, ...Object.values(box.facts)].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const found = words.length
    ? boxes.filter((box) => box !== whole && hasWords(box))
    : boxes.filter((box) => box.code && box.seconds !== null).sort((a, b) => b.seconds - a.seconds);
  matches = new Set(words.length ? found : []);
  $("list-title").textContent = words.length ? `${found.length} found` : found.length ? "Slowest kernels" : "";
  $("list").replaceChildren();
  for (const box of found.slice(0, MAX_ROWS)) addRow($("list"), box, box.time);
}

// Events

$("search").oninput = () => { list(); draw(); };
$("search").onkeydown = (event) => { if (event.key === "Enter") $("list").firstChild?.click(); };
$("zoom-in").onclick = () => zoom(1.4);
$("zoom-out").onclick = () => zoom(1 / 1.4);
$("fit").onclick = () => frame(whole, 0);
$("fold").onclick = () => openOnly([]);
$("unfold").onclick = () => openOnly(boxes.filter((box) => box.kind === "scope"));

$("canvas").addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = $("canvas").getBoundingClientRect();
  zoom(Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
}, { passive: false });

$("canvas").onpointerdown = (down) => {
  const start = { ...view };
  $("canvas").onpointermove = (event) => {
    const dx = event.clientX - down.clientX, dy = event.clientY - down.clientY;
    if (!event.buttons || (Math.hypot(dx, dy) < 4 && view.x === start.x && view.y === start.y)) return;
    // Once it is captured, the end of a drag is no click on a box.
    $("canvas").setPointerCapture(event.pointerId);
    look(start.x + dx, start.y + dy, view.scale);
  };
};
window.onpointerup = () => { $("canvas").onpointermove = null; };

// At first, whole levels are opened for as long as few boxes show.
function firstGroups() {
  const groups = [];
  let level = childrenOf(whole), count = level.length;
  while (level.length) {
    const next = level.flatMap(childrenOf);
    if ((count += next.length) > FIRST_BOXES) break;
    groups.push(...level.filter((box) => box.children.length));
    level = next;
  }
  return groups;
}

const counted = (kinds) => boxes.filter((box) => kinds.includes(box.kind)).length;
$("summary").textContent = [
  `${counted(["op", "transfer"])} ops`,
  counted(["kernel"]) && `${counted(["kernel"])} fused groups`,
  whole.seconds !== null && `${whole.time} in kernels`,
].filter(Boolean).join(", ");
for (const [device, colour] of Object.entries(colours)) {
  add($("legend"), "span", {}, device).style.background = colour;
}
list();
openOnly(firstGroups());
