// Which part of the drawing the canvas shows.

// At this scale the smallest text has 10 pixels.
const READABLE = 0.85, MARGIN = 16;

const view = { x: 0, y: 0, scale: 1 };

const room = () => [$("canvas").clientWidth - 2 * MARGIN, $("canvas").clientHeight - 2 * MARGIN];
const scaleToFit = ({ width, height }) => Math.min(room()[0] / width, room()[1] / height);

const onScreen = ({ x, y, width, height }) => ({
  x: view.x + x * view.scale, y: view.y + y * view.scale,
  width: width * view.scale, height: height * view.scale,
});

function look(x, y, scale) {
  Object.assign(view, { x, y, scale });
  $("view").setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  slideHeadings((4 - x) / scale);
  listGroupsAround();
}

// The open groups in the middle of the canvas whose headings have left it, each as a button.
function listGroupsAround() {
  const [across, down] = room().map((length) => length / 2 + MARGIN);
  $("around").replaceChildren();
  for (const box of scene.shown.filter((each) => opened.has(each))) {
    const { x, y, width, height } = onScreen(box.rect);
    if (y < 0 && y + height > down && x < across && x + width > across) {
      add($("around"), "button", { title: "Fold" }, `− ${captionOf(box)[0]}`).box = box;
    }
  }
}

const pan = (dx, dy) => look(view.x + dx, view.y + dy, view.scale);

function zoom(factor, x = $("canvas").clientWidth / 2, y = $("canvas").clientHeight / 2) {
  const by = clamp(view.scale * factor, Math.min(0.1, scaleToFit(whole.rect)), 4) / view.scale;
  look(x - (x - view.x) * by, y - (y - view.y) * by, view.scale * by);
}

function centre({ x, y, width, height }, scale) {
  const [across, down] = room().map((length) => length / 2 + MARGIN);
  look(across - (x + width / 2) * scale, down - (y + height / 2) * scale, scale);
}

const fitAll = () => centre(whole.rect, clamp(scaleToFit(whole.rect), 1e-4, 1));

// The folded box at the top of a group, which is where reading it starts.
function firstIn(box) {
  if (!opened.has(box) || !isGroup(box)) return box;
  return firstIn(box.children.reduce((a, b) => (b.rect.y < a.rect.y ? b : a)));
}

// Pans as little as shows a box. Of one that is too large, it shows the top and the first child.
function bringIntoView(box) {
  const rect = onScreen(box.rect), first = onScreen(firstIn(box).rect), [across, down] = room();
  const shift = (start, length, space) => clamp(start, MARGIN, MARGIN + space - length) - start;
  const middle = MARGIN + across / 2 - first.x - first.width / 2;
  const dx = rect.width <= across
    ? shift(rect.x, rect.width, across)
    : clamp(middle, MARGIN + across - rect.x - rect.width, MARGIN - rect.x);
  pan(dx, shift(rect.y, Math.min(rect.height, down), down));
}

function goTo(box) {
  centre(box.rect, clamp(scaleToFit(box.rect), READABLE, Math.max(1, view.scale)));
  bringIntoView(box);
}

// The folded boxes that are on screen, from the top.
function foldedInView() {
  const seen = scene.shown.filter((box) => {
    const { x, y, width, height } = onScreen(box.rect), [across, down] = room();
    return !opened.has(box) && x + width > 0 && y + height > 0 && x < across && y < down;
  });
  return seen.sort((a, b) => a.rect.y - b.rect.y);
}
