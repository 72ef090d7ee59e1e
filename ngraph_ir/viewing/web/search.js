// Finds boxes by anything that the page prints about them.

const normalised = (text) => text.toLowerCase().replace(/\s*,\s*/g, ", ");
// `f32[batch=1, 1000]` is also found as `[1, 1000]`.
const withoutNames = (type) => type.replace(/(?<=\[|, )[^,=\]]+=/g, "");

function textOf(box) {
  const types = distinct([box.facts.type ?? "", ...box.gives.map((edge) => edge.type)]);
  const kernels = box.kernels.map((kernel) => kernel.figures);
  const facts = Object.values(box.facts);
  const texts = [pathOf(box), box.label, ...captionOf(box), ...box.devices, ...facts, ...kernels];
  return normalised([...texts, ...types, ...types.map(withoutNames)].join("\n"));
}

// The boxes that have every word. A shape in brackets is one word, and exact names come first.
function find(query) {
  const wanted = normalised(query).trim();
  const words = wanted.match(/[^\s[]*\[[^\]]*\]?\S*|\S+/g);
  if (!words) return [];
  const hasWords = (box) => words.every((word) => (box.text ??= textOf(box)).includes(word));
  const hits = boxes.filter((box) => box !== whole && hasWords(box));
  // A kernel is named after its nodes, and a scope's name is in the path of all within it.
  const isRepeat = (box) =>
    box.kind === "kernel" ? box.children.some(hasWords) : box.kind === "scope" && !hasOwn(box);
  const hasOwn = (box) => box.parent === whole || !words.every((word) => normalised(pathOf(box.parent)).includes(word));
  const isExact = (box) => [pathOf(box), box.name, box.label].some((name) => normalised(name) === wanted);
  const ranks = new Map(hits.filter((box) => !isRepeat(box)).map((box) => [box, isExact(box) ? 0 : 1]));
  const depth = (box) => ancestorsOf(box).length;
  return [...ranks.keys()].sort((a, b) => ranks.get(a) - ranks.get(b) || a.order - b.order || depth(a) - depth(b));
}
