// The boxes and edges that page.py gives, and what follows from them.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const colours = new Map(Object.entries(data.colours));

const newBox = (fields) => ({
  label: "", name: "", node: "", lines: [], devices: [], facts: {}, kernels: [], children: [],
  parent: null, reads: [], gives: [], ...fields,
});

const boxes = data.boxes.map((record, order) => newBox({ ...record, order }));
for (const box of boxes) adopt(box, box.children.map((number) => boxes[number]));
const whole = boxes[data.root];
const edges = data.edges.map(([source, target, tensor, type]) =>
  ({ source: boxes[source], target: boxes[target], tensor, type }));
for (const edge of edges) {
  edge.source.gives.push(edge);
  edge.target.reads.push(edge);
}

// The groups that show their children.
const opened = new Set([whole]);

function adopt(group, children) {
  group.children = children;
  for (const child of children) child.parent = group;
}

const isGroup = (box) => box.children.length > 0;
const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const most = (numbers, floor = 0) => numbers.reduce((a, b) => Math.max(a, b), floor);
const clamp = (x, low, high) => Math.max(low, Math.min(high, x));
const distinct = (items) => [...new Set(items)];

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) valueAt(groups, keyOf(item), () => []).push(item);
  return groups;
}

function valueAt(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

// From the whole graph down to its parent.
const ancestorsOf = (box) => (box.parent ? [...ancestorsOf(box.parent), box.parent] : []);
const within = (box) => [box, ...box.children.flatMap(within)];
// The box that stands for it on the canvas.
const shownAs = (box) => ancestorsOf(box).find((above) => !opened.has(above)) ?? box;

// Gives a box the totals of all that is in it. Its children have theirs.
function total(box) {
  const inside = box.children;
  const times = [...box.kernels, ...inside].map((x) => x.seconds).filter((x) => x !== null);
  box.seconds = times.length ? sum(times) : null;
  box.kernelCount = box.kernels.length + sum(inside.map((child) => child.kernelCount));
  if (!inside.length) {
    box.opCount = Number(!["input", "output", "leaf"].includes(box.kind));
    return;
  }
  box.opCount = sum(inside.map((child) => child.opCount));
  // Weights come early in the order, wherever they are used.
  const computing = inside.filter((child) => child.opCount);
  box.order = least((computing.length ? computing : inside).map((child) => child.order));
  const used = new Set(inside.flatMap((child) => child.devices));
  box.devices = [...colours.keys()].filter((device) => used.has(device));
}
within(whole).reverse().forEach(total);

// Words

const opNoun = boxes.some((box) => box.node) ? "node" : "op";
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const duration = (seconds) =>
  seconds < 1e-4 ? `${(seconds * 1e6).toFixed(1)} µs` : `${(seconds * 1e3).toFixed(2)} ms`;
const timeOf = (box) => (box.seconds === null ? "" : duration(box.seconds));
const shareOf = (seconds) => `${((100 * seconds) / (whole.seconds || 1)).toFixed(1)}%`;
const devicesOf = (box) => box.devices.filter((device) => colours.has(device));

function contentsOf(box) {
  if (box.kind === "kernel") return box.kernelCount > 1 ? counted(box.kernelCount, "kernel") : "";
  if (!isGroup(box) || !box.opCount) return "";
  return box.kernelCount ? counted(box.kernelCount, "kernel") : counted(box.opCount, opNoun);
}

// The two lines on a box.
function captionOf(box) {
  const [title, ...rest] = box.lines;
  const devices = devicesOf(box);
  const where = devices.length > 4 ? counted(devices.length, "device") : devices.join(", ");
  return [title ?? "", [...rest, contentsOf(box), timeOf(box), where].filter(Boolean).join(" · ")];
}

// An imported node's name in its file, or else the scopes around a box and its name.
function pathOf(box) {
  if (box.node) return box.node;
  const named = [...ancestorsOf(box), box].filter((each) => each.kind !== "part");
  const names = named.map((each) => each.name || (each.kind === "scope" ? each.label : ""));
  const around = names.slice(0, -1).filter(Boolean).join("/");
  const own = names.at(-1);
  return own.startsWith(`${around}/`) ? own : [around, own].filter(Boolean).join("/");
}

// Users' text only ever becomes a text node.
function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}
