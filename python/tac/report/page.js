const getBoxes = (pane) => [...pane.querySelectorAll("g")];
const getCenter = (box) => box.transform.baseVal[0].matrix;

function scrollToPoint(pane, x, y) {
  pane.scrollTo(x - pane.clientWidth / 2, y - pane.clientHeight / 2);
}

function selectBox(box, { scroll = true } = {}) {
  document.querySelector(".selected")?.classList.remove("selected");
  box.classList.add("selected");
  document.querySelector("footer").textContent = box.querySelector("title").textContent;
  if (scroll) {
    scrollToPoint(box.closest(".scroll"), getCenter(box).e, getCenter(box).f);
    box.closest(".pane").scrollIntoView({ block: "nearest" });
  }
}

// The minimap shows the whole graph, and outlines the viewport. Rare colors are drawn last, so they stay visible.
function addMinimap(pane) {
  const canvas = pane.nextElementSibling;
  const height = pane.firstElementChild.height.baseVal.value;
  const marks = getBoxes(pane).map((box) => ({ x: getCenter(box).e, y: getCenter(box).f, fill: box.children[1].getAttribute("fill") }));
  const counts = new Map();
  for (const { fill } of marks) counts.set(fill, (counts.get(fill) ?? 0) + 1);
  const byFrequency = marks.toSorted((a, b) => counts.get(b.fill) - counts.get(a.fill));
  const drawMinimap = () => {
    [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight];
    const context = canvas.getContext("2d");
    const scale = canvas.height / height;
    for (const { y, fill } of byFrequency) {
      context.fillStyle = fill;
      context.fillRect(4, (y - 17) * scale, canvas.width - 8, Math.max(35 * scale, 2));
    }
    context.strokeRect(1, pane.scrollTop * scale, canvas.width - 2, Math.max(pane.clientHeight * scale, 3));
  };
  const scrollToNearestBox = (y) => {
    const nearest = marks.reduce((a, b) => (Math.abs(b.y - y) < Math.abs(a.y - y) ? b : a), marks[0]);
    if (nearest) scrollToPoint(pane, nearest.x, nearest.y);
  };
  canvas.addEventListener("click", (event) => scrollToNearestBox((event.offsetY / canvas.clientHeight) * height));
  pane.addEventListener("scroll", drawMinimap);
  new ResizeObserver(drawMinimap).observe(pane);
  scrollToNearestBox(0);
}

document.querySelectorAll(".scroll").forEach(addMinimap);

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-node]");
  const box = event.target.closest("svg g");
  if (link) {
    event.preventDefault();
    selectBox(getBoxes(document.getElementById(link.dataset.pane)).find((item) => +item.dataset.last >= +link.dataset.node));
  } else if (box) {
    selectBox(box, { scroll: false });
  }
});

document.querySelector("input").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  const query = event.target.value.toLowerCase();
  const matches = getBoxes(document).filter((box) => box.firstElementChild.textContent.toLowerCase().includes(query));
  if (matches.length) selectBox(matches[(matches.indexOf(document.querySelector(".selected")) + 1) % matches.length]);
  else document.querySelector("footer").textContent = "No op matches.";
});
