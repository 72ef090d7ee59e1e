// Draws what layout.js has placed, and marks what is selected or found.

let scene = { shown: [], wires: [] };

const laidOut = () => layOut(clamp($("canvas").clientWidth / 3.3, 130, 340));

function pathThrough(runs) {
  const at = (x, y) => `${x.toFixed(1)} ${y.toFixed(1)}`;
  return runs.map(([x, from, to, direction], n) => {
    if (!n) return `M${at(x, to)}`;
    const [lastX, , lastY, lastDirection] = runs[n - 1];
    if (Math.abs(x - lastX) < 0.05) return `L${at(x, to)}`;
    const bend = direction === lastDirection ? Math.abs(from - lastY) / 2 : 18;
    const controls = `${at(lastX, lastY + lastDirection * bend)} ${at(x, from - direction * bend)}`;
    return `C${controls} ${at(x, from)}L${at(x, to)}`;
  }).join("");
}

// A box on several devices has a stripe in the colour of each.
const paints = new Map();
function paintFor(devices) {
  if (devices.length === 1) return colours.get(devices[0]);
  return valueAt(paints, JSON.stringify(devices), () => {
    const gradient = add($("paints"), "linearGradient", { id: `stripes${paints.size}` });
    devices.forEach((device, n) => {
      for (const edge of [n, n + 1]) {
        add(gradient, "stop", { offset: edge / devices.length, "stop-color": colours.get(device) });
      }
    });
    return `url(#${gradient.id})`;
  });
}

function drawBox(parent, box) {
  const { x, y, width, height } = box.rect, isOpen = opened.has(box);
  const [title, note] = captionOf(box), indent = isGroup(box) ? TOGGLE + 3 : 11;
  const rx = { leaf: 0, input: 14, output: 14 }[box.ends ?? box.kind] ?? 5;
  const g = add(parent, "g", { class: `box ${box.kind}${isOpen ? " open" : ""}`, transform: `translate(${x} ${y})` });
  if (devicesOf(box).length) g.style.setProperty("--device", paintFor(devicesOf(box)));
  add(g, "rect", { class: "frame", width, height, rx });
  const heading = isOpen ? add(g, "g") : g;
  if (isOpen) add(heading, "rect", { class: "tab", width: headingWidth(box), height: TAB, rx });
  add(heading, "text", { class: "title", x: indent, y: 17 }, title);
  const [noteX, noteY] = isOpen ? [indent + widthOf(title, "title") + 8, 17] : [indent, 17 + LINE];
  if (note) add(heading, "text", { x: noteX, y: noteY }, note);
  if (box.seconds && !isOpen) {
    const share = ((width - 8) * box.seconds) / whole.seconds;
    add(g, "rect", { class: "share", x: 4, y: height - 4, width: share, height: 3 });
  }
  if (isGroup(box)) {
    add(heading, "text", { class: "title", x: 9, y: 17 }, isOpen ? "−" : "+");
    add(heading, "rect", { class: "toggle", width: TOGGLE, height: isOpen ? TAB : height, rx });
  }
  const count = isGroup(box) && !isOpen ? add(g, "text", { class: "count", x: width, y: -4 }) : null;
  box.drawn = { g, heading, count };
  g.box = box;
}

const backdropAt = (group) => (ancestorsOf(group).length % 2 ? "backdrop shaded" : "backdrop");

function draw() {
  scene = laidOut();
  $("view").replaceChildren();
  const [backdrops, links, types, front] = [0, 1, 2, 3].map(() => add($("view"), "g"));
  for (const box of scene.shown) {
    if (opened.has(box)) add(backdrops, "rect", { class: backdropAt(box), rx: 5, ...box.rect });
    drawBox(front, box);
  }
  for (const { source, arrows, label, labelAt: [x, y] } of scene.wires) {
    for (const arrow of arrows) arrow.drawn = add(links, "path", { class: "link", d: pathThrough(arrow.runs) });
    add(types, "rect", { class: backdropAt(source.parent), x: x - 3, y: y - 10, width: 6, height: label.length * LINE - 1 });
    label.forEach((line, n) => add(types, "text", { class: "type", x, y: y + n * LINE }, line));
  }
}

// A folded group says how many of the `matches` it holds.
function mark(selected, matches) {
  const held = groupBy(matches.filter((box) => shownAs(box) !== box), shownAs), found = new Set(matches);
  const chosen = selected && shownAs(selected), inside = new Set(chosen ? within(chosen) : []);
  for (const box of scene.shown) {
    const { g, count } = box.drawn;
    g.classList.toggle("selected", box === chosen);
    g.classList.toggle("match", found.has(box));
    g.classList.toggle("holds-matches", held.has(box));
    if (count) count.textContent = held.has(box) ? `${held.get(box).length} found` : "";
  }
  for (const { source, arrows } of scene.wires) {
    for (const { target, drawn } of arrows) {
      // Last among the lines, since others may share its lanes.
      if (drawn.classList.toggle("lit", inside.has(source) !== inside.has(target))) drawn.parentNode.append(drawn);
    }
  }
}

// The heading of a wide group slides along its top, so that its − stays within reach.
function slideHeadings(left) {
  for (const box of scene.shown.filter((each) => opened.has(each))) {
    const shift = clamp(left - box.rect.x, 0, box.rect.width - headingWidth(box));
    box.drawn.heading.setAttribute("transform", `translate(${shift} 0)`);
  }
}
