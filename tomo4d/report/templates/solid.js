// The 3D view. It has no perspective, so the scale bar holds everywhere. z points down, as on the detector.

const VERTEX_SHADER = `#version 300 es
uniform mat3 turn; uniform vec3 scale;
layout(location = 0) in vec3 position; layout(location = 1) in vec3 normal;
out vec3 facing;
void main() { facing = turn * normal; gl_Position = vec4(turn * position * scale, 1); }`;
const FRAGMENT_SHADER = `#version 300 es
precision highp float;
uniform vec3 colour; uniform bool clear;
in vec3 facing; out vec4 pixel;
void main() {
  vec3 n = normalize(facing + vec3(0, 0, 1e-6)), light = normalize(vec3(-0.4, 0.6, 0.7));
  n *= n.z < 0. ? -1. : 1.;
  float shine = 0.2 * pow(max(dot(n, normalize(light + vec3(0, 0, 1))), 0.), 30.);
  float opacity = clear ? 0.1 + 0.4 * pow(1. - n.z, 2.) : 1.;
  pixel = vec4(colour * (0.45 + 0.6 * max(dot(n, light), 0.)) + shine, 1) * opacity;
}`;

function painterFor(canvas) {
  const gl = canvas.getContext("webgl2", { preserveDrawingBuffer: true, alpha: false });
  if (!gl) return null;
  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.enable(gl.DEPTH_TEST);
  gl.enable(gl.BLEND);
  gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  gl.clearColor(1, 1, 1, 1);
  const uniform = (name) => gl.getUniformLocation(program, name);
  let buffers = [], parts = [];
  const upload = (target, values) => {
    buffers.push(gl.createBuffer());
    gl.bindBuffer(target, buffers.at(-1));
    gl.bufferData(target, values, gl.STATIC_DRAW);
    return buffers.at(-1);
  };
  return {
    load({ positions, normals, triangles }) {
      for (const buffer of buffers.splice(0)) gl.deleteBuffer(buffer);
      [positions, normals].forEach((values, location) => {
        upload(gl.ARRAY_BUFFER, values);
        gl.enableVertexAttribArray(location);
        gl.vertexAttribPointer(location, 3, gl.FLOAT, false, 0, 0);
      });
      parts = triangles.flatMap((own, index) => (own.length ? [{ index, count: own.length, buffer: upload(gl.ELEMENT_ARRAY_BUFFER, own) }] : []));
    },
    draw(turn, scale, looks) {
      gl.viewport(0, 0, canvas.width, canvas.height);
      gl.depthMask(true);
      gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
      gl.uniformMatrix3fv(uniform("turn"), true, turn.flat());
      gl.uniform3fv(uniform("scale"), scale);
      for (const look of ["solid", "clear"]) {
        gl.depthMask(look === "solid");
        gl.uniform1i(uniform("clear"), look === "clear");
        for (const { index, count, buffer } of parts.filter((part) => looks[part.index] === look)) {
          gl.uniform3fv(uniform("colour"), rgb(run.classes[index].colour).map((part) => part / 255));
          gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, buffer);
          gl.drawElements(gl.TRIANGLES, count, gl.UNSIGNED_INT, 0);
        }
      }
    },
  };
}

// Its rows are the screen's right, up and towards the viewer, in (x, y, z).
function turned(around, above) {
  const [c, s, C, S] = [Math.cos(around), Math.sin(around), Math.cos(above), Math.sin(above)];
  return [[c, s, 0], [s * S, -c * S, -C], [-s * C, c * C, -S]];
}

function compass(turn, x, y) {
  return ["x", "y", "z"].flatMap((name, k) => [
    svg("path", { d: `M${x} ${y}l${22 * turn[0][k]} ${-22 * turn[1][k]}`, stroke: "#666" }),
    text(x + 30 * turn[0][k], y + 4 - 30 * turn[1][k], name, { "text-anchor": "middle", fill: "#666" }),
  ]);
}

function showSolid(section) {
  const { shape, aspects, shown, volumes, bar } = run.solid, parent = section.querySelector(".figures");
  const control = (name) => +section.querySelector(`[name=${name}]`).value;
  const figure = new Figure(parent, true), painter = painterFor(figure.canvas);
  if (!painter) return parent.replaceChildren(html("p", { class: "warning" }, "The 3D view needs WebGL 2, which this browser lacks or has switched off."));
  const menus = run.classes.map(({ name, colour }, i) => {
    const menu = html("select", {}, ...["solid", "clear", "hidden"].map((look) => html("option", {}, look)));
    menu.value = run.solid.looks[i];
    section.querySelector(".classes").append(html("label", {}, swatch(colour), name, menu));
    return menu;
  });
  const extent = shape.map((side, axis) => side * aspects[axis]), diagonal = Math.hypot(...extent);
  let around = -0.5, above = 0.6, traced = null, inView = false;

  const redraw = latest(section, async () => {
    if (traced && !inView) return; // Tracing would slow the slider down for nothing.
    const at = nearest(shown, clock.t), looks = menus.map((menu) => menu.value);
    const start = shape.map((side, axis) => (axis === control("axis") ? Math.floor((side * control("cut")) / 100) : 0));
    const wanted = JSON.stringify([at, looks, start]);
    if (traced !== wanted) {
      // Solid classes share a rank, since what lies between two of them cannot be seen.
      const ranks = looks.map((look, i) => ({ hidden: 0, clear: i + 1, solid: 1000 })[look]);
      painter.load(trace(await unpack(volumes[at]), shape, aspects, ranks, start));
      traced = wanted;
    }
    const width = Math.max(Math.round(parent.clientWidth / 1.6), PANEL), height = Math.round(width * (width > 500 ? 0.66 : 0.9));
    const turn = turned(around, above);
    const perVoxel = ((control("zoom") / 100) * Math.min(width, height / (extent[0] > extent[2] / 2 ? 1 : 0.62))) / diagonal;
    const paint = (across) => {
      if (figure.canvas.width !== across) Object.assign(figure.canvas, { width: across, height: Math.round((across * height) / width) });
      painter.draw(turn, [(2 * perVoxel) / width, (2 * perVoxel) / height, -1.9 / diagonal], looks);
    };
    const onScreen = Math.round(parent.clientWidth * Math.min(devicePixelRatio, 2));
    paint(onScreen);
    figure.raster = () => {
      paint(PNG_WIDTH);
      const url = figure.canvas.toDataURL();
      paint(onScreen);
      return url;
    };
    const bottom = PANEL_TOP + height, moment = run.moments[shown[at]];
    const keys = legend(run.classes.filter((_, i) => looks[i] !== "hidden"), 0, bottom + 4, width);
    const nodes = [
      ...heading(width, run.title, moment), ...keys.nodes, ...compass(turn, 36, bottom - 40),
      ...scaleBar(width - 20, bottom - 24, bar.voxels * perVoxel, bar.caption),
    ];
    figure.show(`3D ${moment}`, width, keys.bottom, nodes, { top: PANEL_TOP, height });
  });

  const turnBy = (across, down) => {
    around -= across;
    above = Math.max(-Math.PI / 2, Math.min(above + down, Math.PI / 2));
    redraw();
  };
  let held = null;
  Object.assign(figure.stage, {
    tabIndex: 0,
    onpointerdown(event) {
      held = event;
      this.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      if (!this.hasPointerCapture(event.pointerId)) return;
      turnBy((event.clientX - held.clientX) / 120, (event.clientY - held.clientY) / 120);
      held = event;
    },
    onkeydown(event) {
      const step = { ArrowLeft: [-0.1, 0], ArrowRight: [0.1, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] }[event.key];
      if (!step) return;
      event.preventDefault();
      turnBy(...step);
    },
  });
  new IntersectionObserver((entries) => {
    inView = entries.at(-1).isIntersecting;
    redraw();
  }).observe(section);
  addEventListener("resize", redraw);
  section.oninput = redraw;
  clock.follow(redraw);
}
