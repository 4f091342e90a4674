// The page of `uavseg sample`. `cells` holds the classes' names as they are written to the CSV file `table`.
function labelPoints({ points, cells, table }) {
  const byId = (id) => document.getElementById(id);
  const buttons = [...byId("classes").children];
  const viewers = [...document.querySelector(".chips").children].map((each) => new Viewer(each, { classes: [] }));
  const storageKey = `uavseg ${points[0].code}`;
  let labels = points.map(() => "");
  let current = 0;
  let loading = true;

  // A browser may refuse storage to a local file.
  function withStorage(use) {
    try {
      use(localStorage);
    } catch {
      byId("kept").textContent = "This browser cannot keep your answers, so save them before you close the page.";
    }
  }

  async function show(index) {
    current = Math.max(0, Math.min(index, points.length - 1));
    loading = true;
    await Promise.all(viewers.map((viewer, at) => viewer.show(points[current].chips[at])));
    loading = false;
    const left = labels.filter((label) => !label).length;
    byId("position").textContent = `Point ${current + 1} of ${points.length}`;
    byId("left").textContent = `${left} left`;
    byId("done").hidden = left > 0;
    document.querySelector("progress").value = points.length - left;
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", cells[at] === labels[current]));
  }

  function answer(label) {
    // An answer for a point that is not on screen yet would be a guess.
    if (loading) return;
    labels[current] = label;
    withStorage((storage) => storage.setItem(storageKey, JSON.stringify(labels)));
    const unlabelled = [labels.indexOf("", current), labels.indexOf("")].find((index) => index >= 0);
    show(unlabelled ?? current);
  }

  function save() {
    const rows = points.map(({ code }, at) => `${at + 1},"${labels[at].replaceAll('"', '""')}",${code}\r\n`);
    const link = document.createElement("a");
    // The byte order mark tells Excel that the text is UTF-8.
    link.href = URL.createObjectURL(new Blob(["\ufeffpoint,class,code\r\n", ...rows], { type: "text/csv" }));
    link.download = table;
    link.click();
  }

  buttons.forEach((button, at) => (button.onclick = () => answer(cells[at])));
  byId("back").onclick = () => loading || show(current - 1);
  byId("next").onclick = () => loading || show(current + 1);
  byId("save").onclick = save;
  const keyed = [...document.querySelectorAll("[data-key]")];
  addEventListener(
    "keydown",
    (event) => {
      const button = keyed.find(({ dataset }) => dataset.key === event.key.toLowerCase());
      if (!button || event.ctrlKey || event.metaKey || event.altKey) return;
      // A map that has the focus would pan or zoom with some of these keys.
      event.stopPropagation();
      event.preventDefault();
      if (!event.repeat) button.click();
    },
    { capture: true },
  );
  withStorage((storage) => {
    const kept = JSON.parse(storage.getItem(storageKey)) ?? [];
    labels = labels.map((_, at) => (cells.includes(kept[at]) ? kept[at] : ""));
  });
  show(labels.indexOf(""));
}
