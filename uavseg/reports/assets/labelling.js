// The page of `uavseg sample`. `cells` holds the classes' names as they are written to the CSV file `table`,
// and `indices` pairs each name that `uavseg assess` accepts with its class.

// An answer stays on screen this long, which outlasts a double click.
const HOLD_MILLISECONDS = 350;
const MAX_TABLE_BYTES = 50e6;

// The same as `name_key` in classes.py.
const nameKey = (name) => name.normalize("NFC").toLowerCase().replace(/[-_\s]+/g, " ").trim();

// Returns the `code` and `class` of each row, with any separator that a spreadsheet may have saved.
function readTable(text) {
  for (const separator of ",;\t|") {
    const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))([${separator}]|\\r\\n?|\\n|$)`, "g");
    const rows = [[]];
    for (const [, quoted, plain, end] of text.matchAll(cell)) {
      rows.at(-1).push(quoted?.replaceAll('""', '"') ?? plain);
      if (end !== separator) rows.push([]);
    }
    const header = rows.map((row) => row.map(nameKey)).find((row) => row.includes("code") && row.includes("class"));
    if (header) return rows.map((row) => ["code", "class"].map((name) => row[header.indexOf(name)]?.trim() ?? ""));
  }
  return [];
}

function labelPoints({ points, cells, indices, table }) {
  const byId = (id) => document.getElementById(id);
  const buttons = [...byId("classes").children];
  const viewers = [...document.querySelector(".chips").children].map((each) => new Viewer(each, { classes: [] }));
  const labels = points.map(() => "");
  const visited = [];
  let current = 0;
  let shownAt = Infinity;
  let moving = Promise.resolve();

  // Each point has a key of its own, so that two tabs cannot overwrite each other's other answers.
  const storageKey = (index) => `uavseg class at ${points[index].code}`;

  // A browser may refuse storage to a local file.
  function withStorage(use) {
    try {
      use(localStorage);
    } catch {
      byId("kept").textContent = "This browser cannot keep your answers, so save them before you close the page.";
      byId("kept").className = "warning";
    }
  }

  function recall() {
    withStorage((storage) => {
      points.forEach((_, index) => {
        const kept = storage.getItem(storageKey(index));
        if (cells.includes(kept)) labels[index] = kept;
      });
    });
  }

  function record(index, label) {
    labels[index] = label;
    withStorage((storage) => storage.setItem(storageKey(index), label));
  }

  const unlabelled = () => [...labels.keys()].filter((index) => !labels[index]);
  const nextUnlabelled = () => unlabelled().find((index) => index >= current) ?? unlabelled()[0] ?? current;

  function listed(indices) {
    const numbers = indices.slice(0, 10).map((index) => index + 1);
    const more = indices.length > 10 ? ` and ${indices.length - 10} more` : "";
    return `${indices.length > 1 ? "points" : "point"} ${numbers.join(", ")}${more}`;
  }

  function notify(text) {
    byId("notice").textContent = text;
    byId("notice").hidden = !text;
    if (text) byId("notice").scrollIntoView({ block: "nearest" });
  }

  function showLabels() {
    const left = unlabelled().length;
    byId("left").textContent = `${left} left`;
    byId("done").hidden = left > 0;
    document.querySelector("progress").value = points.length - left;
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", cells[at] === labels[current]));
  }

  // Shows the point that `choose` returns, once earlier moves are done. Back undoes a `retraceable` move.
  function move(choose, { delay = 0, retraceable = true } = {}) {
    shownAt = Infinity;
    const own = moving.then(async () => {
      if (delay) await new Promise((done) => setTimeout(done, delay));
      const index = Math.max(0, Math.min(choose(), points.length - 1));
      if (index !== current && retraceable) visited.push(current);
      current = index;
      await Promise.all(viewers.map((viewer, at) => viewer.show(points[current].chips[at])));
      byId("position").textContent = `Point ${current + 1} of ${points.length}`;
      showLabels();
      if (moving === own) shownAt = performance.now();
    });
    moving = own;
  }

  function answer(at, { timeStamp }) {
    // An answer that was given before its point was on screen would be a guess.
    if (timeStamp < shownAt) return;
    recall();
    record(current, cells[at]);
    const name = [...buttons[at].cloneNode(true).childNodes].slice(-2);
    byId("last").replaceChildren(`Point ${current + 1} is `, element("b", {}, ...name));
    notify("");
    showLabels();
    move(nextUnlabelled, { delay: HOLD_MILLISECONDS });
  }

  function save() {
    recall();
    const rows = points.map(({ code }, at) => `${at + 1},"${labels[at].replaceAll('"', '""')}",${code}\r\n`);
    // The byte order mark tells Excel that the text is UTF-8.
    const file = new Blob(["\ufeffpoint,class,code\r\n", ...rows], { type: "text/csv" });
    element("a", { href: URL.createObjectURL(file), download: table }).click();
    const left = unlabelled();
    const warning = `Saved without a class for ${listed(left)}. The report needs them all.`;
    notify(left.length ? `${warning} To go on in another browser, press Load labels there.` : "");
  }

  // The file only fills gaps. It keeps its own answers, so none is lost where the two differ.
  async function load(file) {
    const classOf = new Map(indices);
    const pointOf = new Map(points.map(({ code }, index) => [code, index]));
    const rows = file.size > MAX_TABLE_BYTES ? [] : readTable(await file.text());
    const own = rows.filter(([code]) => pointOf.has(code.toLowerCase()));
    if (!own.length) return notify(`${file.name} has none of these points. Choose a file that this page saved.`);
    recall();
    const unknown = [];
    const different = [];
    let added = 0;
    for (const [code, name] of own.filter(([, name]) => name)) {
      const index = pointOf.get(code.toLowerCase());
      const label = cells.includes(name) ? name : cells[classOf.get(nameKey(name))];
      if (!label) unknown.push(index);
      else if (!labels[index]) {
        record(index, label);
        added++;
      } else if (labels[index] !== label) different.push(index);
    }
    const sentences = [`Labels added from ${file.name}: ${added}.`];
    if (different.length) sentences.push(`It differs at ${listed(different)}, where this page keeps its own.`);
    if (unknown.length) sentences.push(`It has a class that the map lacks at ${listed(unknown)}.`);
    notify(sentences.join(" "));
    move(nextUnlabelled);
  }

  const actions = new Map(buttons.map((button, at) => [button, (event) => answer(at, event)]));
  actions.set(byId("back"), () => move(() => visited.pop() ?? current - 1, { retraceable: false }));
  actions.set(byId("next"), () => move(() => current + 1));
  actions.set(byId("save"), save);
  actions.set(byId("load"), () => byId("file").click());
  for (const [button, act] of actions) {
    button.onclick = (event) => {
      // After a click with a mouse or finger, Space and Enter would press the button again.
      if (event.detail) button.blur();
      act(event);
    };
  }
  byId("file").onchange = async ({ target }) => {
    await load(target.files[0]);
    target.value = "";
  };
  addEventListener(
    "keydown",
    (event) => {
      if (event.key === "Enter" && event.repeat) event.preventDefault();
      const button = [...actions.keys()].find(({ dataset }) => dataset.key === event.key.toLowerCase());
      if (!button || event.ctrlKey || event.metaKey || event.altKey) return;
      // A map that has the focus would pan or zoom with some of these keys.
      event.stopPropagation();
      event.preventDefault();
      if (!event.repeat) actions.get(button)(event);
    },
    { capture: true },
  );
  // Another tab has answered. If that was the point on screen, a key here would overwrite it.
  addEventListener("storage", () => {
    const wasOpen = !labels[current];
    recall();
    showLabels();
    if (wasOpen && labels[current]) move(nextUnlabelled, { retraceable: false });
  });
  recall();
  move(nextUnlabelled, { retraceable: false });
}
