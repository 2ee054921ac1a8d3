// One slice in every way that the run has it: grey, labelled, and with its confidence and changes.

const PANEL = 380, PANEL_TOP = 22, MARK = "#ffe600";
const RAMP = ["#2b1a6f", "#1f6fb2", "#1fa88c", "#9ccf3c", "#ffe23d"], GREYS = ["#000000", "#ffffff"];

function rampColour(share) {
  const at = share * (RAMP.length - 1), below = Math.min(Math.floor(at), RAMP.length - 2);
  const [from, to] = [RAMP[below], RAMP[below + 1]].map(rgb);
  return from.map((part, i) => part + (to[i] - part) * (at - below));
}

function colourBar(top, colours, from, to) {
  const id = `ramp${colours.length}`, stops = colours.map((c, i) => svg("stop", { offset: i / (colours.length - 1), "stop-color": c }));
  const bar = filled(rect(0.5, top + 6, 180, 9, `url(#${id})`), { stroke: "#888" }, []);
  const nodes = [svg("defs", {}, svg("linearGradient", { id }, ...stops)), bar, text(0, top + 29, from), text(180, top + 29, to, { "text-anchor": "end" })];
  return { nodes, bottom: top + 34 };
}

function showSlices(section) {
  const control = (name) => section.querySelector(`[name=${name}]`), parent = section.querySelector(".figures");
  control("cut").append(...run.slices.cuts.map((cut) => html("option", {}, cut.name)));
  const ticked = run.classes.map(({ name, colour }) => {
    const box = html("input", { type: "checkbox", checked: "" });
    section.querySelector(".classes").append(html("label", {}, box, swatch(colour), name));
    return box;
  });
  const figures = [], layer = html("canvas");

  // `colours` has red, green, blue and opacity for each value that the bytes may have.
  function tinted(pen, bytes, colours) {
    const pixels = new ImageData(pen.canvas.width, pen.canvas.height), words = new Uint32Array(pixels.data.buffer);
    const table = new Uint32Array(Uint8ClampedArray.from(colours.flat()).buffer);
    bytes.forEach((value, i) => (words[i] = table[value]));
    Object.assign(layer, { width: pixels.width, height: pixels.height }).getContext("2d").putImageData(pixels, 0, 0);
    pen.drawImage(layer, 0, 0);
  }

  async function panels(cut, first, now, moment) {
    const grey = now.grey && (await decoded(now.grey)), list = [];
    const [before, after, sure, changed] = await Promise.all(
      [now.segmentation, now.refined, now.confidence, cut.changed].map((packed) => packed && unpack(packed)),
    );
    const greyKey = (top) => colourBar(top, GREYS, number(run.window[0], 3), `${number(run.window[1], 3)} ${run.valueUnit.replace(/^1\//, "per ")}`);
    if (grey) list.push({ title: run.slices.grey === "denoised" ? "Denoised volume" : "Volume", moment, under: grey, key: greyKey });

    const opacity = 2.55 * control("opacity")?.value, marking = control("mark")?.checked;
    const colours = run.classes.map(({ colour }, i) => [...rgb(colour), ticked[i].checked * opacity]);
    const named = [...run.classes.filter((_, i) => ticked[i].checked), ...(marking ? [{ name: "changed", colour: MARK }] : [])];
    const marks = marking ? [[after.map((label, i) => label !== before[i]), [[0, 0, 0, 0], [...rgb(MARK), 255]]]] : [];
    for (const [labels, title] of [[before, after ? "Before refinement" : "Labels"], [after, "After refinement"]]) {
      if (labels) list.push({ title, moment, under: grey, tints: [[labels, colours], ...marks], key: (top) => legend(named, 0, top + 4, PANEL - 100) });
    }
    if (sure) {
      const shades = Array.from({ length: 101 }, (_, percent) => [...rampColour(Math.min((100 - percent) / 50, 1)), 255]);
      list.push({ title: "Confidence", moment, tints: [[sure, shades]], key: (top) => colourBar(top, RAMP, "100%", "50% or less") });
    }
    if (changed) {
      const shades = Array.from({ length: 256 }, (_, when) => (when ? [...rampColour((when - 1) / 254), 255] : [255, 255, 255, 190]));
      const [from, to] = [run.ticks[0], run.ticks.at(-1)].map((tick) => number(tick, 6));
      const key = (top) => colourBar(top, RAMP, from, `${to}${run.inSeconds ? " s" : " (time point)"}`);
      const under = first.grey && (await decoded(first.grey)); // The map is placed as the first time point is.
      list.push({ title: "When each voxel first changed", under, tints: [[changed, shades]], key });
    }
    for (const [scan, url] of cut.references.entries()) {
      list.push({ title: `Reference scan${cut.references[1] ? ` ${scan + 1}` : ""}`, under: await decoded(url), key: greyKey });
    }
    return list;
  }

  const redraw = latest(section, async () => {
    const chosen = control("cut").selectedIndex, cut = run.slices.cuts[chosen];
    const list = await panels(cut, run.slices.layers[0][chosen], run.slices.layers[clock.index][chosen], run.moments[clock.t]);
    const height = (PANEL * cut.height * cut.aspect) / cut.width, bottom = PANEL_TOP + height;
    list.forEach(({ title, moment, under, tints = [], key }, i) => {
      const figure = (figures[i] ??= new Figure(parent, true));
      figure.stage.onclick = () => figure.element.classList.toggle("large");
      if (!figure.name && list.length === 1) figure.stage.click();
      const pen = Object.assign(figure.canvas, { width: cut.width, height: cut.height }).getContext("2d");
      if (under) pen.drawImage(under, 0, 0);
      for (const tint of tints) tinted(pen, ...tint);
      const keys = key(bottom), bar = scaleBar(PANEL - 8, bottom + 10, cut.bar.share * PANEL, cut.bar.caption);
      const name = [title, cut.name.split(",")[0], moment ?? ""].join(" ").trim();
      figure.show(name, PANEL, Math.max(keys.bottom, bottom + 34), [...heading(PANEL, title, moment), ...keys.nodes, ...bar], { top: PANEL_TOP, height });
    });
  });
  section.oninput = redraw;
  clock.follow(redraw);
}
