// The viewer of all pages. It shows a `View` (viewer.py): Leaflet zooms and pans the picture, and the
// classes are painted for the pixels on screen, so that outlines stay thin at any zoom.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function fromBase64(text) {
  const letters = atob(text);
  return new Uint8Array(letters.length).map((_, at) => letters.charCodeAt(at));
}

class Viewer {
  static NO_CLASS = 255;
  static ERROR_COLOUR = [255, 40, 40];
  static OPACITY = 60;
  static HINT = "To zoom, pinch or hold Ctrl and scroll. Choose a class in the legend to see it alone.";
  static active; // The viewer that takes the keys.

  constructor(root, { classes, mode = "fill", errors = false }) {
    // `classMode` is the last of the modes that draw the classes: fill or outlines.
    Object.assign(this, { root, classes, mode, classMode: mode, layers: [], layer: 0, alone: null, labels: [] });
    this.modes = ["fill", "outlines", ...(errors ? ["errors"] : []), "photo"];
    this.parts = {};
    for (const name of ["tools", "pointer", "map", "legend", "caption"]) {
      root.append((this.parts[name] = element("div", { className: `viewer-${name}` })));
    }
    root.classList.add("viewer");
    this.#makeMap();
    this.#makeTools();
    Viewer.active ??= this;
    for (const type of ["pointerenter", "focusin"]) root.addEventListener(type, () => (Viewer.active = this));
    document.addEventListener("keydown", (event) => this.#onKey(event));
  }

  at(x, y) {
    return L.latLng(-y, x);
  }

  // `shares` are the classes' fractions of the picture, for the legend.
  async show(view, shares) {
    this.wanted = view;
    const image = element("img", { src: view.image, alt: view.name, draggable: false });
    const loaded = new Promise((done) => (image.onload = image.onerror = done));
    const layers = await Promise.all(view.layers.map(([, packed]) => Viewer.#unpack(packed)));
    await loaded;
    if (this.wanted !== view) return;
    Object.assign(this, { view, layers, layer: layers.length - 1 });
    this.bounds = L.latLngBounds(this.at(0, 0), this.at(view.width, view.height));
    this.parts.map.style.aspectRatio = view.width / view.height;
    this.parts.caption.textContent = layers.length ? `${view.name} ${view.note}\n${Viewer.HINT}` : "";
    this.root.classList.toggle("viewer-plain", !layers.length);
    this.shown.clearLayers();
    this.image = image;
    this.#fit();
    this.shown.addLayer(L.imageOverlay(image, this.bounds, { pane: "tilePane", alt: view.name }));
    for (const mark of view.marks) this.shown.addLayer(this.#mark(...mark));
    this.labels = view.labels.map((label) => this.#label(...label).addTo(this.shown));
    this.#declutter();
    this.layerButtons.replaceChildren(
      ...(layers.length > 1 ? view.layers : []).map(([name], index) => this.#button(name, "layer", index)),
    );
    this.#makeLegend(shares);
    this.pointed = null;
    this.#leavePlainPhoto();
    this.#set({});
  }

  // Frames a box, which is given in fractions of the picture, and brings it into view.
  zoomTo([left, top, right, bottom]) {
    const { width, height } = this.view;
    const box = L.latLngBounds(this.at(left * width, top * height), this.at(right * width, bottom * height));
    if (this.frame) this.shown.removeLayer(this.frame);
    this.frame = L.rectangle(box, { className: "mark chosen", interactive: false }).addTo(this.shown);
    this.map.fitBounds(box.pad(0.3), { animate: false });
    this.root.scrollIntoView({ block: "nearest" });
  }

  get isFitted() {
    return this.map.getZoom() <= this.fitZoom + 1e-6;
  }

  static async #unpack(packed) {
    const stream = new Blob([fromBase64(packed)]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Uint8Array(await new Response(stream).arrayBuffer());
  }

  #makeMap() {
    // Leaflet also zooms out on the digit 6, which a page may need.
    L.Map.Keyboard.prototype.keyCodes.zoomOut = [189, 109, 173];
    const options = { crs: L.CRS.Simple, zoomSnap: 0, zoomAnimation: false, attributionControl: false };
    this.map = L.map(this.parts.map, { ...options, trackResize: false });
    this.shown = L.layerGroup().addTo(this.map);
    this.canvas = this.map.getPane("overlayPane").appendChild(element("canvas"));
    this.scale = this.parts.map.appendChild(element("div", { className: "scale-bar" }));
    this.map.on("move", () => this.#paint());
    this.map.on("mousemove click", ({ latlng }) => {
      this.pointed = latlng;
      this.#namePointed();
    });
    // While the whole picture shows there is nothing to pan, so the wheel and a swipe are the page's.
    const leaveToPage = (event) => this.isFitted && !event.ctrlKey && !event.metaKey && event.stopPropagation();
    this.root.addEventListener("wheel", leaveToPage, { capture: true, passive: true });
    this.map.on("moveend", () => (this.isFitted ? this.map.dragging.disable() : this.map.dragging.enable()));
    this.map.on("zoomend", () => {
      if (this.isFitted) this.map.panTo(this.bounds.getCenter(), { animate: false });
      this.#declutter();
    });
    new ResizeObserver(() => {
      if (!this.view || !this.parts.map.clientWidth) return;
      if (this.isFitted) this.#fit();
      else this.map.invalidateSize();
    }).observe(this.parts.map);
  }

  #fit() {
    const { clientWidth, clientHeight } = this.parts.map;
    this.fitZoom = Math.log2(Math.min(clientWidth / this.view.width, clientHeight / this.view.height) || 1);
    const limits = { minZoom: Math.min(0, this.fitZoom), maxZoom: Math.max(4, this.fitZoom + 2) };
    Object.assign(this.map.options, limits);
    this.map.setMaxBounds(null).invalidateSize({ pan: false });
    this.map.setView(this.bounds.getCenter(), this.fitZoom, { animate: false });
    this.map.setMaxBounds(this.bounds.pad(0.5));
  }

  #mark(points, shaded) {
    const places = points.map((point) => this.at(...point));
    const style = { interactive: false, className: shaded ? "mark shaded" : "mark" };
    return places.length > 1 ? L.polygon(places, style) : L.circleMarker(places[0], style);
  }

  #label(text, anchor) {
    const tip = L.tooltip({ permanent: true, direction: "center", className: "mark-label" });
    return tip.setLatLng(this.at(...anchor)).setContent(element("span", { textContent: text }));
  }

  // A label that would cover another waits for a closer zoom.
  #declutter() {
    const nodes = this.labels.map((label) => label.getElement());
    const boxes = nodes.map((node) => node.getBoundingClientRect());
    const taken = [];
    boxes.forEach(({ left, top, right, bottom }, at) => {
      const box = L.bounds([left, top], [right, bottom]);
      const isFree = !taken.some((other) => other.overlaps(box));
      nodes[at].style.visibility = isFree ? "" : "hidden";
      if (isFree) taken.push(box);
    });
  }

  // A button that sets `key` of the viewer's state to `value`, and looks pressed while it has that value.
  #button(content, key, value) {
    const button = element("button", { type: "button", name: key, value }, ...[content].flat());
    button.onclick = () => this.#choose(key, value);
    return button;
  }

  // A second press undoes the plain photo, and one class alone. Whatever else is chosen comes into view.
  #choose(key, value) {
    if (key === "mode" && value === "photo" && this.mode !== "photo") {
      this.modeBefore = this.mode;
      return this.#set({ mode: value });
    }
    if (key === "alone" && value === this.alone && this.mode !== "photo") value = null;
    this.#leavePlainPhoto();
    if (key === "mode" && value === "photo") value = this.mode;
    // Only another prediction has other errors to show.
    if (key === "layer" && this.mode === "errors" && [0, this.layer].includes(value)) this.mode = this.classMode;
    this.#set({ [key]: value });
  }

  #leavePlainPhoto() {
    if (this.mode === "photo") this.mode = this.modeBefore;
    if (this.opacity.valueAsNumber === 0) this.opacity.value = Viewer.OPACITY;
  }

  #makeTools() {
    const named = (mode) => [element("u", {}, mode[0].toUpperCase()), mode.slice(1)];
    const action = (text, title, onclick) => element("button", { type: "button", title, onclick }, text);
    this.layerButtons = element("span");
    this.opacity = element("input", { type: "range", value: Viewer.OPACITY });
    this.opacity.oninput = () => this.#set({ mode: "fill" });
    this.parts.tools.append(
      this.layerButtons,
      element("span", {}, ...this.modes.map((mode) => this.#button(named(mode), "mode", mode))),
      element(
        "span",
        {},
        action("Fit", "Show the whole picture", () => this.#fit()),
        action("1:1", "Zoom to the picture's own pixels", () => this.map.setZoom(0)),
      ),
      element("label", {}, "Opacity ", this.opacity),
    );
  }

  #makeLegend(shares) {
    const present = new Uint8Array(256);
    for (const layer of this.layers) for (let at = 0; at < layer.length; at++) present[layer[at]] = 1;
    if (!present[this.alone]) this.alone = null;
    const entries = this.classes.flatMap((_, index) => {
      const share = shares ? ` ${(100 * shares[index]).toFixed(1)}%` : "";
      return present[index] ? [this.#button([...this.#className(index), share], "alone", index)] : [];
    });
    if (present[Viewer.NO_CLASS]) entries.push(element("span", {}, ...this.#className(Viewer.NO_CLASS)));
    this.parts.legend.replaceChildren(...entries);
  }

  #className(index) {
    const label = this.classes[index];
    const swatch = element("span", { className: label ? "swatch" : "swatch no-class" });
    if (label) swatch.style.background = `rgb(${label.colour})`;
    return [swatch, label?.name ?? "no data or label"];
  }

  #onKey({ key, target, ctrlKey, metaKey, altKey, repeat }) {
    const typing = target.matches?.("textarea, select, input:not([type=range], [type=file])");
    if (Viewer.active !== this || !this.layers.length || typing || ctrlKey || metaKey || altKey || repeat) return;
    const mode = this.modes.find((name) => name[0] === key.toLowerCase());
    if (mode) this.#choose("mode", mode);
  }

  #set(state) {
    Object.assign(this, state);
    if (this.mode === "fill" || this.mode === "outlines") this.classMode = this.mode;
    if (this.mode === "errors" && this.layer === 0) this.layer = this.layers.length - 1;
    for (const button of this.root.querySelectorAll("button[name]")) {
      button.ariaPressed = button.value === String(this[button.name]);
    }
    // Over a grey picture, a tint has the hue of its swatch.
    const tinted = this.layers.length && this.mode === "fill" && this.alone === null;
    const grey = this.mode === "errors" ? 1 : tinted ? this.opacity.value / Viewer.OPACITY : 0;
    this.image.style.filter = `grayscale(${grey})`;
    this.#namePointed();
    this.#paint();
  }

  // Names the class in the first layer and in one other, since a study's many would push the legend away.
  #namePointed() {
    const [x, y] = this.pointed ? [Math.floor(this.pointed.lng), Math.floor(-this.pointed.lat)] : [-1, -1];
    const other = this.layer || this.layers.length - 1;
    const isInside = x >= 0 && y >= 0 && x < this.view.width && y < this.view.height;
    const lines = this.layers.flatMap((layer, index) => {
      if (index !== 0 && index !== other) return [];
      const hint = element("span", { className: "muted" }, "point at the picture");
      const named = isInside ? element("b", {}, ...this.#className(layer[y * this.view.width + x])) : hint;
      return element("div", {}, `${this.view.layers[index][0]}: `, named);
    });
    this.parts.pointer.replaceChildren(...lines);
  }

  #paint() {
    const { x: width, y: height } = this.map.getSize();
    const corner = this.map.latLngToContainerPoint(this.bounds.getNorthWest());
    const size = this.map.latLngToContainerPoint(this.bounds.getSouthEast()).subtract(corner);
    this.image.style.imageRendering = this.map.getZoom() > 2 ? "pixelated" : "";
    this.#drawScale((this.view.metres_per_pixel * this.view.width) / size.x);
    Object.assign(this.canvas, { width, height });
    L.DomUtil.setPosition(this.canvas, this.map.containerPointToLayerPoint([0, 0]));
    if (!this.layers.length || this.mode === "photo" || !width || !height) return;

    // The picture's column or row under each of the screen's, with a margin for the outlines.
    const under = (count, start, length, pixels) =>
      Int32Array.from({ length: count + 3 }, (_, at) => Math.floor(((at - 0.5 - start) * pixels) / length));
    const columns = under(width, corner.x, size.x, this.view.width);
    const rows = under(height, corner.y, size.y, this.view.height);
    const painted = new ImageData(width, height);
    this.#colour(new Uint32Array(painted.data.buffer), columns, rows);
    this.canvas.getContext("2d").putImageData(painted, 0, 0);
  }

  // The colours of this mode as words of RGBA. `fill` and `outline` go by class index, and 0 paints nothing.
  #palette() {
    const word = (colour, alpha) => new Uint32Array(Uint8Array.of(...colour, alpha).buffer)[0];
    const table = (alpha) =>
      Uint32Array.from({ length: 256 }, (_, index) =>
        this.classes[index] && (this.alone ?? index) === index ? word(this.classes[index].colour, alpha) : 0,
      );
    const alpha = this.mode === "fill" ? Math.round(2.55 * this.opacity.value) : 0;
    return {
      fill: table(alpha),
      outline: table(this.mode === "fill" && !alpha ? 0 : 255),
      // A colour that suits its class hides on that class, so bare outlines get a white line between them.
      seam: this.mode === "outlines" ? word([255, 255, 255], 255) : 0,
      hatch: this.alone === null ? word([136, 136, 153], alpha) : 0,
      error: this.mode === "errors" ? word(Viewer.ERROR_COLOUR, 220) : 0,
    };
  }

  #colour(pixels, columns, rows) {
    const { width, height } = this.view;
    const { fill, outline, seam, hatch, error } = this.#palette();
    const [truth, layer] = [this.layers[0], this.layers[this.layer]];
    const across = columns.map((column) => Math.max(0, Math.min(width - 1, column)));
    const down = rows.map((row) => Math.max(0, Math.min(height - 1, row)) * width);
    const reach = seam ? 2 : 1;
    for (let y = 1, at = 0; y < rows.length - 2; y++) {
      const row = down[y];
      for (let x = 1; x < columns.length - 2; x++, at++) {
        const column = across[x];
        if (column !== columns[x] || row !== rows[y] * width) continue;
        const index = layer[row + column];
        if (error) {
          const known = truth[row + column];
          if (known !== index && known !== Viewer.NO_CLASS && (outline[index] || outline[known])) pixels[at] = error;
          continue;
        }
        const right = layer[row + across[x + 1]];
        const next = right === index ? layer[down[y + 1] + column] : right;
        const within =
          layer[row + across[x - 1]] === index && layer[row + across[x + reach]] === index &&
          layer[down[y - 1] + column] === index && layer[down[y + reach] + column] === index;
        if (seam && next !== index && (outline[index] || outline[next])) pixels[at] = seam;
        else if (index === Viewer.NO_CLASS) pixels[at] = (x + y) % 8 ? 0 : hatch;
        else pixels[at] = within ? fill[index] : outline[index];
      }
    }
  }

  #drawScale(metresPerPixel) {
    this.scale.hidden = !metresPerPixel;
    const most = 120 * metresPerPixel;
    const power = 10 ** Math.floor(Math.log10(most));
    const metres = power * ([5, 2].find((step) => step * power <= most) ?? 1);
    this.scale.textContent = `${Number(metres.toPrecision(1))} m`;
    this.scale.style.width = `${metres / metresPerPixel}px`;
  }
}

// Puts a viewer into what the `viewer` macro of parts.html wrote. Its still pictures become thumbnails, and
// a table's row that has `data-bounds` zooms to them.
function showGallery(root, views, options) {
  root.classList.add("scripted");
  const viewer = (root.viewer = new Viewer(root.appendChild(element("div")), options));
  const stills = [...root.querySelectorAll(".still")];
  stills.forEach((still, index) => {
    Object.assign(still, { role: "button", tabIndex: 0 });
    still.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      still.click();
    };
    still.onclick = () => {
      for (const other of stills) other.ariaPressed = other === still;
      viewer.show(views[index]);
    };
  });
  stills[0].click();
  document.addEventListener("click", ({ target }) => {
    const row = target.closest("[data-bounds]");
    // Selecting a row's figures ends in a click too.
    if (row && (target.closest("button") || getSelection().isCollapsed)) viewer.zoomTo(JSON.parse(row.dataset.bounds));
  });
}
