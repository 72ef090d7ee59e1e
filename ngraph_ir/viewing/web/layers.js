// Lays out the children of one group in rows, so that data flows downwards.
//
// An item has a width, a height and an order, and may be pinned to the "first" or "last" row. A net
// leads from one item to several. Each of its ends is an item and an offset from that one's middle.

const BOX_GAP = 22, LANE_GAP = 12, GAP_SLACK = 5, ROW_GAP = 24, SNAP = 40;
const SWEEPS = 4, STRAIGHTENINGS = 12;

// The row of each item. Scopes may read each other both ways, and one of the ways then leads up.
function rowsOf(items, pairs) {
  const after = new Map(items.map((item) => [item, new Set()]));
  const before = new Map(items.map((item) => [item, new Set()]));
  for (const [source, target] of pairs) {
    after.get(source).add(target);
    before.get(target).add(source);
  }
  const waiting = new Map(items.map((item) => [item, before.get(item).size]));
  const byOrder = [...items].sort((a, b) => b.order - a.order);
  const ready = byOrder.filter((item) => !waiting.get(item));
  const top = Number(items.some((item) => item.pin === "first"));
  const rows = new Map();
  while (rows.size < items.length) {
    const item = ready.pop() ?? byOrder.pop();
    if (rows.has(item)) continue;
    const above = [...before.get(item)].filter((each) => rows.has(each));
    rows.set(item, item.pin === "first" ? 0 : most(above.map((each) => rows.get(each) + 1), top));
    for (const next of after.get(item)) {
      waiting.set(next, waiting.get(next) - 1);
      if (!waiting.get(next)) ready.push(next);
    }
  }
  const last = most(items.map((item) => rows.get(item) + (item.pin !== "last")));
  // What reads nothing, as a weight, or gives more than it reads, moves down to its first reader.
  for (const item of [...rows.keys()].reverse()) {
    const below = [...after.get(item)].map((each) => rows.get(each)).filter((row) => row > rows.get(item));
    if (item.pin === "last") rows.set(item, last);
    else if (!item.pin && below.length && below.length >= before.get(item).size) {
      const isLeaving = [...after.get(item)].every((each) => each.pin === "last");
      if (!isLeaving) rows.set(item, least(below) - 1);
    }
  }
  return rows;
}

// Gives each item its `x` (of its middle) and `y`, and each target the `runs` that lead to it.
// A run is a vertical stretch of a line, [x, from y, to y, direction]. Gives the size of it all.
function arrange(items, nets) {
  const pairs = nets.flatMap((net) => net.targets.map((end) => [net.source.item, end.item]));
  const numbers = rowsOf(items, pairs);
  const rows = Array.from({ length: most([...numbers.values()]) + 1 }, () => []);
  const place = (cell, row) => {
    rows[row].push(Object.assign(cell, { row, x: 0, ups: [], downs: [] }));
    return cell;
  };
  for (const item of [...items].sort((a, b) => a.order - b.order)) place(item, numbers.get(item));
  for (const net of nets) addLanes(net, (row) => place({ width: 0, height: 0 }, row));
  const filled = rows.filter((row) => row.length);
  untangle(filled);
  straighten(filled);
  const size = stack(filled);
  for (const net of nets) {
    for (const end of net.targets) {
      end.runs = end.lanes.map(({ x, y, bottom }) => (end.leadsUp ? [x, bottom, y, -1] : [x, y, bottom, 1]));
    }
  }
  return size;
}

// A net takes a lane through each row that it passes. Its targets share their lanes.
function addLanes({ source, targets }, newLane) {
  const join = (upper, lower) => {
    // Long lines are kept the straightest, and then chains of boxes.
    const weight = [8, 1, 3][Boolean(upper.item.width) + Boolean(lower.item.width)];
    // A chain of boxes that each have a second outlet would drift sideways if it followed theirs.
    const outlet = upper.offset * (upper.item.isFolded && lower.item.isFolded ? 0.01 : 1);
    lower.item.ups.push({ cell: upper.item, own: lower.offset, far: outlet, weight });
    upper.item.downs.push({ cell: lower.item, own: outlet, far: lower.offset, weight });
  };
  const start = source.item.row, down = [source], up = [source];
  const extend = (chain, length, rowAt, link) => {
    while (chain.length <= length) {
      chain.push({ item: newLane(rowAt(chain.length)), offset: 0 });
      link(chain.at(-2), chain.at(-1));
    }
    return chain.slice(1, length + 1).map((end) => end.item);
  };
  for (const end of targets) {
    const span = end.item.row - start;
    end.leadsUp = span <= 0;
    if (end.leadsUp) {
      end.lanes = extend(up, 1 - span, (n) => start + 1 - n, (lower, upper) => join(upper, lower));
      join(end, up[1 - span]);
    } else {
      end.lanes = extend(down, span - 1, (n) => start + n, join);
      join(down[span - 1], end);
    }
  }
}

// Where its neighbours would have a cell, and how strongly. With `favoursNear`, near ones count
// for more, so that a line is either straight or clearly bent.
function pull(cell, ties, favoursNear) {
  let moment = 0, weight = 0;
  for (const tie of ties) {
    const wanted = tie.cell.x + tie.far - tie.own;
    const force = favoursNear ? tie.weight / (Math.abs(wanted - cell.x) + 1) : 1;
    moment += force * wanted;
    weight += force;
  }
  cell.wanted = weight ? moment / weight : cell.x;
  cell.weight = weight || 1e-4;
}

const distance = (a, b) => (a.width + b.width) / 2 + (a.width || b.width ? BOX_GAP : LANE_GAP);

// Puts cells as near to where they are wanted as they can be, in order and apart.
function pack(row) {
  const blocks = [];
  let offset = 0;
  row.forEach((cell, n) => {
    const left = row[n - 1];
    if (left) offset += distance(left, cell);
    cell.x = offset;
    let block = { start: n, weight: cell.weight, shift: cell.wanted - offset };
    while (blocks.length && blocks.at(-1).shift >= block.shift) {
      const other = blocks.pop(), weight = other.weight + block.weight;
      const shift = (other.shift * other.weight + block.shift * block.weight) / weight;
      block = { start: other.start, weight, shift };
    }
    blocks.push(block);
  });
  blocks.forEach(({ start, shift }, n) => {
    for (const cell of row.slice(start, blocks[n + 1]?.start)) cell.x += shift;
  });
}

// Sorts each row by its neighbours, down and up in turn, and keeps the order that crosses least.
function untangle(rows) {
  let best = { crossings: Infinity };
  for (let sweep = 0; sweep <= 2 * SWEEPS && best.crossings; sweep++) {
    const [side, other] = sweep % 2 ? ["downs", "ups"] : ["ups", "downs"];
    for (const row of sweep % 2 ? [...rows].reverse() : rows) {
      for (const cell of row) pull(cell, cell[side].length || !sweep ? cell[side] : cell[other], false);
      pack(row.sort((a, b) => a.wanted - b.wanted));
    }
    const crossings = sum(rows.map(crossingsBelow));
    if (crossings < best.crossings) best = { crossings, places: rows.flat().map((cell) => [cell, cell.x]) };
  }
  for (const [cell, x] of best.places) cell.x = x;
  for (const row of rows) row.sort((a, b) => a.x - b.x);
}

function crossingsBelow(row) {
  const lines = row.flatMap((cell) => cell.downs.map((tie) => [cell.x + tie.own, tie.cell.x + tie.far]));
  const ends = [];
  let count = 0;
  for (const [, end] of lines.sort((a, b) => a[0] - b[0] || a[1] - b[1])) {
    const place = ends.findLastIndex((each) => each <= end) + 1;
    count += ends.length - place;
    ends.splice(place, 0, end);
  }
  return count;
}

function straighten(rows) {
  const sweep = (order, tiesOf) => {
    for (const row of order) {
      for (const cell of row) pull(cell, tiesOf(cell), true);
      pack(row);
    }
  };
  const upwards = [...rows].reverse();
  sweep(upwards, (cell) => (cell.downs.length ? cell.downs : cell.ups));
  sweep(rows, (cell) => (cell.ups.length ? cell.ups : cell.downs));
  for (let n = 0; n < STRAIGHTENINGS; n++) sweep(n % 2 ? rows : upwards, (cell) => [...cell.ups, ...cell.downs]);
  rows.forEach(snap);
}

// Takes the small kinks out of the lines that come into a row, where there is room.
function snap(row) {
  const tryAt = (n) => {
    const cell = row[n], places = cell.ups.map((tie) => tie.cell.x + tie.far - tie.own);
    const x = places.reduce((a, b) => (Math.abs(b - cell.x) < Math.abs(a - cell.x) ? b : a), Infinity);
    const clears = (other, side) => !other || side * (other.x - x) >= distance(cell, other) - GAP_SLACK;
    if (Math.abs(x - cell.x) < SNAP && clears(row[n - 1], -1) && clears(row[n + 1], 1)) cell.x = x;
  };
  for (const n of [...row.keys(), ...[...row.keys()].reverse()]) tryAt(n);
}

// Rows lie further apart where lines run far sideways between them.
function stack(rows) {
  const left = least(rows.map((row) => row[0].x - row[0].width / 2));
  const right = most(rows.map((row) => row.at(-1).x + row.at(-1).width / 2), left);
  let y = 0, gap = 0;
  for (const row of rows) {
    const bottom = y + gap + most(row.map((cell) => cell.height));
    for (const cell of row) Object.assign(cell, { y: y + gap, bottom });
    const reach = most(row.flatMap((cell) =>
      cell.downs.map((tie) => Math.abs(tie.cell.x + tie.far - cell.x - tie.own))));
    [y, gap] = [bottom, ROW_GAP + Math.min(100, reach * 0.06)];
  }
  for (const cell of rows.flat()) cell.x -= left;
  return [right - left, y];
}
