// Where each box that shows lies, and the way of each arrow from its source to its target.
// Groups are laid out from the inside, and an arrow passes the border of each by a port.

const FONTS = { title: "bold 13px Helvetica, Arial, sans-serif", plain: "12px Helvetica, Arial, sans-serif" };
const PAD = 14, TAB = 24, LINE = 15, TOGGLE = 22, FAN = 14, MAX_WIRES = 4;

const ruler = document.createElement("canvas").getContext("2d");
const widths = new Map();
const widthOf = (text, font) => valueAt(widths, `${font} ${text}`, () => {
  ruler.font = FONTS[font];
  return ruler.measureText(text).width;
});

function wrapped(text, width) {
  const lines = [];
  for (const piece of text.split(/(?<=,) /)) {
    const longer = `${lines.at(-1)} ${piece}`;
    if (lines.length && widthOf(longer, "plain") <= width) lines[lines.length - 1] = longer;
    else lines.push(piece.length > 64 ? `${piece.slice(0, 63)}…` : piece);
  }
  return lines;
}

// A wire takes tensors from a folded box to the folded boxes that read just those.
function wiresOf(labelWidth) {
  const stands = new Map();
  const standIn = (box) => valueAt(stands, box, () => shownAs(box));
  const crossing = edges.filter((edge) => standIn(edge.source) !== standIn(edge.target));
  const tensorsOf = (some) => distinct(some.map((edge) => edge.tensor)).sort();
  return [...groupBy(crossing, (edge) => standIn(edge.source))].flatMap(([source, own]) => {
    const readers = [...groupBy(own, (edge) => standIn(edge.target))];
    const bundles = [...groupBy(readers, ([, read]) => tensorsOf(read).join()).values()];
    return (bundles.length > MAX_WIRES ? [readers] : bundles).map((bundle) => {
      const carried = bundle.flatMap(([, read]) => read), count = tensorsOf(carried).length;
      const [type, ...others] = distinct(carried.map((edge) => edge.type));
      const text = count === 1 ? type : others.length ? counted(count, "tensor") : `${count} × ${type}`;
      const label = wrapped(text, labelWidth);
      return { source, label, arrows: bundle.map(([target, read]) => ({ target, edges: read })) };
    });
  });
}

// Gives each box that shows its `rect`, and gives those boxes and the wires between them.
function layOut(labelWidth) {
  const wires = wiresOf(labelWidth), given = groupBy(wires, (wire) => wire.source);
  const items = new Map(), nets = new Map();

  // For each group on its way, an arrow has a step: from a child or a port, to a child or a port.
  for (const wire of wires) {
    const up = [...ancestorsOf(wire.source), wire.source];
    for (const arrow of wire.arrows) {
      const down = [...ancestorsOf(arrow.target), arrow.target];
      const fork = up.findIndex((box, depth) => box !== down[depth]);
      const step = (group, from, to) => {
        const net = valueAt(valueAt(nets, group, () => new Map()), wire, () => ({ from, ends: new Map() }));
        return { group, net, end: valueAt(net.ends, to, () => ({})) };
      };
      arrow.steps = [
        ...up.slice(fork, -1).map((group, n) => step(group, up[fork + n + 1], null)).reverse(),
        step(up[fork - 1], up[fork], down[fork]),
        ...down.slice(fork, -1).map((group, n) => step(group, null, down[fork + n + 1])),
      ];
    }
  }

  function measure(box) {
    const item = opened.has(box)
      ? openItem(box, box.children.map(measure), nets.get(box) ?? new Map(), items)
      : foldedItem(box, given.get(box) ?? []);
    if (box.parent === whole) item.pin = { input: "first", output: "last" }[box.ends ?? box.kind];
    items.set(box, Object.assign(item, { order: box.order }));
    return item;
  }

  const shown = [];
  function settle(box, middle, y) {
    const item = items.get(box), [width, height] = item.size;
    box.rect = { x: middle - width / 2, y, width, height };
    shown.push(box);
    if (!opened.has(box)) return;
    item.origin = [middle + item.inset[0], y + item.inset[1]];
    for (const child of box.children) {
      settle(child, item.origin[0] + items.get(child).x, item.origin[1] + items.get(child).y);
    }
  }

  measure(whole);
  settle(whole, 0, 0);
  for (const wire of wires) route(wire, items);
  spreadArrowheads(wires);
  return { shown: shown.slice(1), wires };
}

// Below the box is room for the label of each wire. `outlets` are from its middle.
function foldedItem(box, wires) {
  const [title, note] = captionOf(box);
  const text = Math.max(widthOf(title, "title"), widthOf(note, "plain"));
  const size = [Math.ceil(text) + 22 + (isGroup(box) ? TOGGLE - 8 : 0), note ? 25 + LINE : 25];
  const slots = wires.map((wire) => most(wire.label.map((line) => widthOf(line, "plain"))) + 12);
  const outlets = new Map(wires.map((wire, n) => [wire, sum(slots.slice(0, n)) + slots[n] / 2 - sum(slots) / 2]));
  const drop = wires.length > 1 ? FAN : 0;
  const labels = wires.length ? drop + 4 + LINE * most(wires.map((wire) => wire.label.length)) : 0;
  const [width, height] = [Math.max(size[0], sum(slots)), size[1] + labels];
  return { isFolded: true, size, width, height, drop, outlets, inlets: new Map() };
}

function headingWidth(box) {
  const [title, note] = captionOf(box);
  return TOGGLE + widthOf(title, "title") + (note ? widthOf(note, "plain") + 10 : 0) + 10;
}

// `inset` leads from the middle of its top to the corner of its children.
function openItem(box, children, nets, items) {
  const ports = { first: new Map(), last: new Map() };
  const endAt = (child, wire, pin, side) => {
    if (child) return { item: items.get(child), offset: items.get(child)[side].get(wire) ?? 0 };
    const order = pin === "first" ? wire.source.order : least(wire.arrows.map((x) => x.target.order));
    return { item: valueAt(ports[pin], wire, () => ({ width: 0, height: 0, pin, order })), offset: 0 };
  };
  for (const [wire, net] of nets) {
    net.source = endAt(net.from, wire, "first", "outlets");
    net.targets = [...net.ends].map(([to, end]) => Object.assign(end, endAt(to, wire, "last", "inlets")));
  }
  const inner = arrange([...children, ...ports.first.values(), ...ports.last.values()], [...nets.values()]);
  const top = box === whole ? 0 : ports.first.size ? TAB - 4 : TAB + 12;
  const bottom = box === whole || ports.last.size ? 0 : PAD;
  const size = [Math.max(inner[0] + 2 * PAD, box === whole ? 0 : headingWidth(box)), top + inner[1] + bottom];
  const offsets = (pin) => new Map([...ports[pin]].map(([wire, port]) => [wire, port.x - inner[0] / 2]));
  const [width, height] = size;
  return { size, width, height, inset: [-inner[0] / 2, top], inlets: offsets("first"), outlets: offsets("last") };
}

function route(wire, items) {
  const { x, y, width, height } = wire.source.rect, item = items.get(wire.source);
  const outlet = item.outlets.get(wire), middle = x + width / 2;
  const start = [middle + (outlet * Math.max(0, width - 20)) / item.width, y + height, y + height, 1];
  wire.labelAt = [middle + outlet, y + height + item.drop + LINE];
  for (const arrow of wire.arrows) {
    arrow.runs = [start, [middle + outlet, y + height + item.drop, y + item.height, 1]];
    for (const { group, net: { source }, end } of arrow.steps) {
      const [dx, dy] = items.get(group).origin;
      const leaving = [source.item.x + source.offset, source.item.bottom, source.item.bottom, 1];
      const arriving = [end.item.x + end.offset, end.item.y, end.item.y, 1];
      for (const [at, from, to, direction] of [leaving, ...end.runs, arriving]) {
        arrow.runs.push([at + dx, from + dy, to + dy, direction]);
      }
    }
  }
}

// Arrows into one box end side by side, in the order in which they come.
function spreadArrowheads(wires) {
  for (const [{ rect }, arrows] of groupBy(wires.flatMap((wire) => wire.arrows), (x) => x.target)) {
    const from = (arrow) => arrow.runs.at(-2)[0];
    const reach = arrows.length > 1 ? rect.width / 2 - 10 : 0, middle = rect.x + rect.width / 2;
    const gap = Math.min(16, (2 * reach) / arrows.length);
    let left = middle - reach;
    arrows.sort((a, b) => from(a) - from(b)).forEach((arrow, n) => {
      const x = clamp(from(arrow), left, middle + reach - gap * (arrows.length - 1 - n));
      arrow.runs[arrow.runs.length - 1] = [x, rect.y - 7, rect.y, 1];
      left = x + gap;
    });
  }
}
