// The side panel: a list of hits or of the slowest kernels, and the details of one box.

const ROWS_AT_ONCE = 1000, NODES_IN_NOTE = 3;

const byOrigin = groupBy(boxes.filter((box) => box.origin && !isGroup(box)), (box) => box.origin);

function addDevices(parent, devices) {
  for (const device of devices) {
    parent.append(" ");
    add(parent, "span", { class: "device" }, device).style.background = colours.get(device);
  }
}

// A long path breaks after a slash.
function addPath(parent, path) {
  for (const piece of path.split(/(?<=\/)/)) parent.append(piece, document.createElement("wbr"));
}

// What names a box in a list. A scope's label is already in its path.
const namesOf = (box) => ({ name: pathOf(box), kind: box.kind === "scope" && !box.name ? "" : box.label });

// An entry has a `box` to go to, a `name`, a `kind`, and may have a `note` and an `aside`.
function addRow(parent, { box, name, kind, number, note, aside }) {
  const row = add(parent, "button", { class: "row" });
  row.box = box;
  row.disabled = !box;
  if (aside) add(row, "span", { class: "aside" }, aside);
  addPath(add(row, "span", { class: "name" }), name || kind);
  if (name && kind && name.split("/").at(-1) !== kind) add(row, "span", { class: "kind" }, ` ${kind}`);
  if (number) add(row, "span", { class: "kind" }, ` #${number}`);
  if (box) addDevices(row, devicesOf(box));
  if (note) add(row, "span", { class: "note" }, note);
}

// Rows that would read alike are numbered. Gives what shows the row of an entry, by its place.
function addRows(parent, entries) {
  const readsAs = (entry) => JSON.stringify([entry.name, entry.kind, entry.note, entry.aside, entry.box?.devices]);
  for (const alike of groupBy(entries, readsAs).values()) {
    if (alike.length > 1) alike.forEach((entry, n) => { entry.number = n + 1; });
  }
  const rows = add(parent, "div"), more = add(parent, "button", { class: "more" });
  const extend = () => {
    const start = rows.childElementCount;
    for (const entry of entries.slice(start, start + ROWS_AT_ONCE)) addRow(rows, entry);
    const rest = entries.length - rows.childElementCount;
    if (rest) more.textContent = `Show more (${rest.toLocaleString("en")} left)`;
    else more.remove();
  };
  more.onclick = extend;
  extend();
  return (place) => {
    while (rows.childElementCount <= place) extend();
    return rows.children[place];
  };
}

// A node has the time of the kernel that is named after it.
function hitEntry(box) {
  const timed = box.node && box.parent.node === box.node ? box.parent : box;
  return { box, ...namesOf(box), note: box.facts.type ?? contentsOf(box), aside: timeOf(timed) };
}

function slowestEntries() {
  const timed = boxes.flatMap((box) => box.kernels.filter((x) => x.seconds !== null).map((x) => [box, x]));
  return timed.sort((a, b) => b[1].seconds - a[1].seconds).map(([box, { computes, seconds }]) => {
    const aside = `${duration(seconds)}, ${shareOf(seconds)}`;
    const scope = box.node.slice(0, box.node.lastIndexOf("/", box.node.lastIndexOf("/") - 1) + 1);
    const others = box.node ? computes.slice(1).map((title) => title.replace(` ${scope}`, " ")) : computes;
    const rest = others.length - NODES_IN_NOTE;
    const note = others.slice(0, NODES_IN_NOTE).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
    if (!box.node) return { box, ...namesOf(box), note, aside };
    return { ...computedEntry(computes[0]), box, note: note && `with ${note}`, aside };
  });
}

// A node or a line that a kernel computes. If several kernels have it, `near` is the one meant.
function computedEntry(title, near) {
  const drawn = byOrigin.get(title) ?? [];
  const box = drawn.find((each) => each === near || each.parent === near) ?? drawn[0];
  return box?.node ? { box, ...namesOf(box) } : { box, name: title, kind: "" };
}

function showDetails(box) {
  const details = $("details");
  details.replaceChildren();
  details.scrollTop = 0;
  if (!box) return details.append($("help").content.cloneNode(true));
  addPath(add(details, "h2"), (box.kind !== "part" && pathOf(box)) || box.label);
  const facts = add(details, "dl");
  const time = box.seconds === null ? "" : `${timeOf(box)}, ${shareOf(box.seconds)}`;
  const kind = box.kind === "scope" || box.kind === "part" ? "" : box.label;
  const own = [[box.node ? "op type" : "op", kind], ["holds", contentsOf(box)], ["time", time]];
  own.push(["on", box.devices.join(", ")]);
  if (box.kind === "kernel") own.push(["constants", box.children.flatMap((x) => x.facts.constants ?? []).join("\n")]);
  for (const [key, value] of [...own, ...Object.entries(box.facts)].filter(([, value]) => value)) {
    add(facts, "dt", {}, key);
    add(facts, "dd", {}, value);
  }
  const kernel = [box, box.parent].find((each) => each.kernels.length);
  if (kernel === box) addKernels(details, kernel);
  addNeighbours(details, box);
  if (kernel && kernel !== box) addKernels(details, kernel);
}

// A row for each tensor that it reads, and for each tensor that another node reads of it.
function addNeighbours(details, box) {
  const inside = new Set(within(box));
  for (const [title, side, far] of [["Reads", "reads", "source"], ["Is read by", "gives", "target"]]) {
    const crossing = [...inside].flatMap((each) => each[side]).filter((edge) => !inside.has(edge[far]));
    const tensors = groupBy(crossing, (edge) => `${edge.tensor} ${edge[far].order}`);
    if (!tensors.size) continue;
    const section = add(details, "div", { class: side });
    add(section, "h2", {}, title);
    addRows(section, [...tensors.values()].map(([edge]) => ({ box: edge[far], ...namesOf(edge[far]), note: edge.type })));
  }
}

function addKernels(details, box) {
  const kernels = [...box.kernels].sort((a, b) => b.seconds - a.seconds);
  kernels.forEach(({ computes, code, figures, seconds }, n) => {
    const section = add(details, "div", { class: "computes" });
    const which = kernels.length > 1 ? `Kernel ${n + 1} of ${kernels.length}` : "Kernel";
    add(section, "h2", {}, seconds === null ? which : `${which}, ${duration(seconds)}`);
    if (figures) add(section, "p", {}, figures);
    addRows(section, computes.map((title) => computedEntry(title, box)));
    if (!code) return;
    const loops = add(section, "details");
    add(loops, "summary", {}, "Loops");
    add(loops, "pre", {}, code);
  });
}

function showSummary() {
  $("summary").textContent = [
    counted(whole.opCount, opNoun),
    whole.kernelCount && counted(whole.kernelCount, "kernel"),
    whole.seconds !== null && `${timeOf(whole)} in kernels`,
  ].filter(Boolean).join(", ");
  addDevices($("legend"), [...colours.keys()]);
  $("canvas").classList.toggle("coloured", colours.size > 0);
}
