// Parts are groups that the page makes up, where a model has no scopes to fold by.

const MAX_CHILDREN = 120, PART_SIZE = 40, MAX_PARTS = 40, FIRST_PARTS = 8;

const isEnd = (box) => box.kind === "input" || box.kind === "output" || Boolean(box.ends);

function newPart(children) {
  const computing = children.filter((box) => box.opCount && (isGroup(box) || box.gives.length));
  const named = computing.length ? computing : children;
  const [first, last] = [named[0], named.at(-1)].map((box) => box.span ?? [nameIn(box), nameIn(box)]);
  const part = newBox({ kind: "part", span: [first[0], last[1]] });
  part.label = part.span.join(" … ");
  part.lines = [part.label];
  adopt(part, children);
  total(part);
  return part;
}

function nameIn(box) {
  const name = box.lines[0] ?? "";
  return name.length > 24 ? `…${name.slice(-23)}` : name;
}

// All the inputs, or all the outputs, as one box.
function gathered(ends, kind) {
  const part = newPart(ends);
  part.ends = kind;
  part.lines.push(counted(ends.length, kind));
  return part;
}

// The edges between `siblings`, as pairs of them.
function flowAmong(siblings) {
  const homes = new Map(siblings.flatMap((box) => within(box).map((each) => [each, box])));
  const pairs = [...homes].flatMap(([box, home]) =>
    box.reads.map((edge) => [homes.get(edge.source), home]));
  return pairs.filter(([source, target]) => source && source !== target);
}

// In the order of the rows that they would be drawn in.
function downwards(siblings, pairs) {
  const rows = rowsOf(siblings, pairs);
  return [...siblings].sort((a, b) => rows.get(a) - rows.get(b) || a.order - b.order);
}

function cutAt(sorted, starts) {
  const runs = starts.map((start, n) => sorted.slice(start, starts[n + 1])).filter((run) => run.length);
  return runs.map((run) => (run.length > 1 ? newPart(run) : run[0]));
}

// Leaves the boxes `kept` as they are, and makes a part of what lies between two of them.
function inPartsAround(siblings, kept) {
  const sorted = downwards(siblings, flowAmong(siblings));
  return cutAt(sorted, [0, ...sorted.flatMap((box, n) => (kept.includes(box) ? [n, n + 1] : []))]);
}

// Cuts `siblings` into about `count` runs, each near the place where the fewest tensors cross.
function inParts(siblings, count) {
  const pairs = flowAmong(siblings), sorted = downwards(siblings, pairs);
  const places = new Map(sorted.map((box, place) => [box, place]));
  // crossing[n] counts the boxes before the nth that it, or a later one, reads.
  const crossing = new Array(sorted.length + 1).fill(0);
  for (const [source, own] of groupBy(pairs, ([source]) => source)) {
    const start = places.get(source);
    crossing[start + 1] += 1;
    crossing[most(own.map(([, target]) => places.get(target)), start) + 1] -= 1;
  }
  for (let n = 1; n < crossing.length; n++) crossing[n] += crossing[n - 1];
  const step = sorted.length / count, cuts = [0];
  for (let n = 1; n < count; n++) {
    const cost = (at) => crossing[at] + Math.abs(at - n * step) / step;
    let best = Math.round(n * step);
    for (let at = Math.ceil((n - 0.4) * step); at < (n + 0.4) * step; at++) {
      if (cost(at) < cost(best)) best = at;
    }
    cuts.push(best);
  }
  return cutAt(sorted, cuts);
}

// So that opening a box never shows more than can be taken in, or laid out at once.
function cutLargeGroups(group) {
  const size = group.children.length;
  if (size > MAX_CHILDREN && group !== whole) {
    adopt(group, inParts(group.children, Math.min(MAX_PARTS, Math.ceil(size / PART_SIZE))));
  }
  group.children.forEach(cutLargeGroups);
}

// Ever shorter ways to show `inner`. Scopes that hold most of a model say more than parts do.
function* foldings(inner) {
  if (inner.length <= MAX_CHILDREN) yield inner;
  const scopes = inner.filter((box) => box.kind === "scope").sort((a, b) => b.opCount - a.opCount);
  for (let count = Math.min(FIRST_PARTS, scopes.length); count > 0; count--) {
    const kept = scopes.slice(0, count);
    if (2 * sum(kept.map((box) => box.opCount)) > whole.opCount) yield inPartsAround(inner, kept);
  }
  for (let count = Math.min(FIRST_PARTS, Math.floor(inner.length / 2)); count > 0; count--) {
    yield inParts(inner, count);
  }
}

// Folds the top level until it `fits`. Many inputs or outputs become one box, and at last any do.
function foldToFit(fits) {
  const all = whole.children, inner = all.filter((box) => !isEnd(box));
  const ends = ["input", "output"].map((kind) => [all.filter((box) => box.kind === kind), kind]);
  for (const allowed of [6, 3, 1]) {
    const outer = ends.flatMap(([own, kind]) => (own.length > allowed ? gathered(own, kind) : own));
    for (const folded of foldings(inner)) {
      adopt(whole, [...outer, ...folded]);
      if (fits()) return;
    }
  }
}
