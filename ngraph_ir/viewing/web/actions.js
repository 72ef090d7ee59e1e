// What a user can do: open and fold groups, select a box, search, and step through the list.

const MAX_FIRST_BOXES = 60, MAX_OPENED_BOXES = 3000;

let selected = null;
// The list in the panel. `place` is the entry that was last gone to.
let list = { entries: [], matches: [], rowAt: null, title: "", place: -1 };

function redraw() {
  draw();
  mark(selected, list.matches);
}

function select(box) {
  selected = box;
  showDetails(box);
  mark(selected, list.matches);
}

function reveal(box) {
  const folded = ancestorsOf(box).filter((above) => !opened.has(above));
  for (const above of folded) opened.add(above);
  if (folded.length) draw();
  select(box);
  goTo(box);
}

// After a change of layout, `anchor` is where it was, as far as that shows it.
function keepingInView(anchor, change, scaleFor) {
  const before = onScreen(anchor.rect);
  change();
  redraw();
  const box = shownAs(anchor), scale = scaleFor(box), { x, y, width } = box.rect;
  look(before.x + before.width / 2 - (x + width / 2) * scale, before.y - y * scale, scale);
  bringIntoView(box);
}

function toggle(box) {
  if (!isGroup(box)) return;
  const scaleFor = ({ rect }) => clamp(scaleToFit(rect), Math.min(READABLE, view.scale), view.scale);
  keepingInView(box, () => opened.delete(box) || opened.add(box), scaleFor);
}

const isScope = (box) => isGroup(box) && box.kind !== "kernel";

// The view stays on the selected box, or else on the first scope in it.
function openScopes() {
  const seen = foldedInView(), chosen = selected && shownAs(selected);
  const anchor = seen.find((box) => box === chosen) ?? seen.find(isScope) ?? seen[0] ?? firstIn(whole);
  keepingInView(anchor, () => openScopesAround(anchor), () => Math.max(READABLE, view.scale));
}

// The nearest first, since a browser is slow with tens of thousands of boxes.
function openScopesAround(anchor) {
  const away = (box) => Math.abs(box.order - anchor.order);
  let count = 0;
  for (const scope of within(whole).filter(isScope).sort((a, b) => away(a) - away(b))) {
    for (const box of [...ancestorsOf(scope), scope].filter((each) => !opened.has(each))) {
      opened.add(box);
      count += box.children.length;
    }
    if (count > MAX_OPENED_BOXES) return;
  }
}

function foldAll() {
  opened.clear();
  opened.add(whole);
  redraw();
  fitAll();
}

// The inputs and the outputs, and between them as much as fits at a readable size.
function showFirstView() {
  const fits = () => laidOut().shown.length <= MAX_FIRST_BOXES && scaleToFit(whole.rect) >= READABLE;
  foldToFit(fits);
  cutLargeGroups(whole);
  const tryOpening = (groups) => {
    if (sum(groups.map((box) => box.children.length)) > MAX_FIRST_BOXES) return false;
    for (const box of groups) opened.add(box);
    if (fits()) return true;
    for (const box of groups) opened.delete(box);
    return false;
  };
  // A few scopes are opened one by one, the largest first. Many are likely to be alike.
  for (const parent of opened) {
    const scopes = parent.children.filter(isScope);
    if (!scopes.length || tryOpening(scopes) || scopes.length > 3) continue;
    for (const box of scopes.sort((a, b) => b.opCount - a.opCount)) tryOpening([box]);
  }
  tryOpening([...opened].flatMap((box) => box.children.filter((child) => isGroup(child) && child.kind === "kernel")));
  redraw();
  fitAll();
}

// Lists what the search finds, or without one the slowest kernels.
function showList() {
  const query = $("search").value.trim(), matches = find(query);
  const entries = query ? matches.map(hitEntry) : slowestEntries();
  const title = query ? `${matches.length} found` : entries.length ? "Slowest kernels" : "";
  $("list").replaceChildren();
  $("list").scrollTop = 0;
  list = { entries, matches, rowAt: addRows($("list"), entries), title, place: -1 };
  $("list-title").textContent = title;
  mark(selected, matches);
}

function goToEntry(place) {
  list.place = place;
  $("list").querySelector(".current")?.classList.remove("current");
  list.rowAt(place).classList.add("current");
  list.rowAt(place).scrollIntoView({ block: "nearest" });
  if (list.matches.length) $("list-title").textContent = `${place + 1} of ${list.title}`;
  reveal(list.entries[place].box);
}

function step(by) {
  const count = list.entries.length;
  if (count) goToEntry((Math.max(list.place, by < 0 ? 0 : -1) + by + count) % count);
}

function clear() {
  $("search").value = "";
  $("search").blur();
  select(null);
  showList();
}
