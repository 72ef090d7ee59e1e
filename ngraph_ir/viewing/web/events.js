// From the pointer and the keys to actions, and the start of the page.

const PAN_STEP = 80, ZOOM_STEP = 1.4, DRAG_SLACK = 4;

$("zoom-in").onclick = () => zoom(ZOOM_STEP);
$("zoom-out").onclick = () => zoom(1 / ZOOM_STEP);
$("fit").onclick = fitAll;
$("fold").onclick = foldAll;
$("unfold").onclick = openScopes;
$("search").oninput = showList;

$("list").onclick = ({ target }) => {
  const row = target.closest(".row");
  if (row) goToEntry([...row.parentNode.children].indexOf(row));
};
$("around").onclick = ({ target }) => { if (target.box) toggle(target.box); };
$("details").onclick = ({ target }) => {
  const box = target.closest(".row")?.box;
  if (box) reveal(box);
};

// The pointers that are down, and whether they have moved the drawing.
const pointers = new Map();
let hasDragged = false;

$("canvas").onclick = ({ target, detail }) => {
  if (hasDragged) return;
  const box = target.closest(".box")?.box ?? null, isToggle = target.matches(".toggle");
  // By the second click of two, another box may lie under the pointer.
  if (detail < 2 || box === selected) select(box);
  if (box && (isToggle ? detail < 2 : detail === 2 && box === selected)) toggle(box);
};

$("canvas").addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = $("canvas").getBoundingClientRect();
  zoom(Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
}, { passive: false });

$("canvas").onpointerdown = (event) => {
  pointers.set(event.pointerId, [event.clientX, event.clientY]);
  hasDragged = false;
};
window.onpointermove = ({ pointerId, clientX: x, clientY: y }) => {
  if (!pointers.has(pointerId)) return;
  const [lastX, lastY] = pointers.get(pointerId);
  if (!hasDragged && Math.hypot(x - lastX, y - lastY) < DRAG_SLACK) return;
  hasDragged = true;
  pointers.set(pointerId, [x, y]);
  const other = [...pointers].find(([id]) => id !== pointerId)?.[1];
  if (!other) return pan(x - lastX, y - lastY);
  // Two fingers zoom about the one that has not moved.
  const { left, top } = $("canvas").getBoundingClientRect();
  const apart = (atX, atY) => Math.hypot(atX - other[0], atY - other[1]) + 1;
  zoom(apart(x, y) / apart(lastX, lastY), other[0] - left, other[1] - top);
};
window.onpointerup = window.onpointercancel = (event) => { pointers.delete(event.pointerId); };

const KEYS = new Map(Object.entries({
  ArrowLeft: () => pan(PAN_STEP, 0),
  ArrowRight: () => pan(-PAN_STEP, 0),
  ArrowUp: () => pan(0, PAN_STEP),
  ArrowDown: () => pan(0, -PAN_STEP),
  PageUp: () => pan(0, room()[1]),
  PageDown: () => pan(0, -room()[1]),
  "+": () => zoom(ZOOM_STEP),
  "=": () => zoom(ZOOM_STEP),
  "-": () => zoom(1 / ZOOM_STEP),
  0: fitAll,
  "/": () => $("search").select(),
  " ": () => selected && toggle(shownAs(selected)),
  Enter: (event) => step(event.shiftKey ? -1 : 1),
  Escape: clear,
}));

const KEYS_IN_SEARCH = ["Enter", "Escape", "ArrowUp", "ArrowDown", "PageUp", "PageDown"];

window.onkeydown = (event) => {
  const { key, target } = event;
  const isTyped = target === $("search") && !KEYS_IN_SEARCH.includes(key);
  const isPress = target.matches("button, summary") && (key === "Enter" || key === " ");
  if (!KEYS.has(key) || isTyped || isPress || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS.get(key)(event);
};

showSummary();
showDetails(null);
showList();

// A notebook may load the page before it has any room.
let lastRoom = null;
function onResize() {
  if (least(room()) <= 0) return;
  if (lastRoom) pan((room()[0] - lastRoom[0]) / 2, 0);
  else showFirstView();
  lastRoom = room();
}
onResize();
new ResizeObserver(onResize).observe($("canvas"));
