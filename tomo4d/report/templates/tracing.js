// Labels to surfaces that can be drawn: a square for each voxel face that shows, then smoothed.

const SMOOTHING_ROUNDS = 5, MOST_MOVED = 0.45; // voxels; so a lone voxel does not shrink to nothing

// A face shows where the class on one side outranks that on the other, and belongs to that class.
// Rank 0 is not drawn, and nor is anything before `start`. Shapes and `aspects`, a voxel's sides, are
// (z, y, x), and positions (x, y, z). A label that has no rank was not scanned.
function trace(labels, shape, aspects, ranks, start) {
  const [depth, height, width] = shape, strides = [(height + 2) * (width + 2), width + 2, 1];
  const rank = new Uint16Array((depth + 2) * strides[0]), label = new Uint8Array(rank.length);
  for (let z = start[0]; z < depth; z++) {
    for (let y = start[1]; y < height; y++) {
      const from = (z * height + y) * width, to = (z + 1) * strides[0] + (y + 1) * strides[1] + 1;
      for (let x = start[2]; x < width; x++) rank[to + x] = ranks[(label[to + x] = labels[from + x])] ?? 0;
    }
  }
  // A voxel's index also names its far corner.
  const numbers = new Int32Array(rank.length), corners = [], squares = ranks.map(() => []);
  const vertex = (at) => (numbers[at] ||= corners.push(at)) - 1;
  for (let axis = 0; axis < 3; axis++) {
    const ahead = strides[axis], u = strides[(axis + 1) % 3], v = strides[(axis + 2) % 3];
    for (let at = 0; at < rank.length - ahead; at++) {
      if (rank[at] === rank[at + ahead]) continue;
      const behind = rank[at] > rank[at + ahead], [a, b] = behind ? [v, u] : [u, v];
      squares[label[behind ? at : at + ahead]].push(vertex(at), vertex(at - a), vertex(at - u - v), vertex(at - b));
    }
  }
  const positions = new Float32Array(3 * corners.length);
  corners.forEach((at, i) => {
    positions[3 * i] = (at % strides[1]) - width / 2;
    positions[3 * i + 1] = Math.floor((at % strides[0]) / strides[1]) - height / 2;
    positions[3 * i + 2] = Math.floor(at / strides[0]) - depth / 2;
  });
  const byClass = squares.map((own) => Uint32Array.from(own));
  smooth(positions, byClass);
  for (let i = 0; i < positions.length; i++) positions[i] *= aspects[2 - (i % 3)];
  return { positions, normals: normalsOf(positions, byClass), triangles: byClass.map(triangulated) };
}

// For each vertex, the mean of `values` over the vertices that share a square's side with it.
function neighbourMeans(values, byClass) {
  const sums = new Float32Array(values.length), counts = new Uint16Array(values.length / 3);
  for (const squares of byClass) {
    for (let i = 0; i < squares.length; i++) {
      const own = squares[i], one = 3 * squares[i ^ 1], other = 3 * squares[i ^ 3];
      for (let k = 0; k < 3; k++) sums[3 * own + k] += values[one + k] + values[other + k];
      counts[own] += 2;
    }
  }
  for (let i = 0; i < sums.length; i++) sums[i] /= counts[(i / 3) | 0];
  return sums;
}

// Steps towards the neighbours alternate with steps away, so that things do not shrink.
function smooth(positions, byClass) {
  const first = positions.slice();
  for (let step = 0; step < 2 * SMOOTHING_ROUNDS; step++) {
    const means = neighbourMeans(positions, byClass), pull = step % 2 ? -0.6 : 0.62;
    for (let i = 0; i < positions.length; i++) {
      const moved = positions[i] + pull * (means[i] - positions[i]) - first[i];
      positions[i] = first[i] + Math.max(-MOST_MOVED, Math.min(moved, MOST_MOVED));
    }
  }
}

// From each square's diagonals; then averaged, which hides what is left of the voxels' steps.
function normalsOf(positions, byClass) {
  const normals = new Float32Array(positions.length);
  for (const squares of byClass) {
    for (let i = 0; i < squares.length; i += 4) {
      const a = 3 * squares[i], b = 3 * squares[i + 1], c = 3 * squares[i + 2], d = 3 * squares[i + 3];
      for (let k = 0; k < 3; k++) {
        const m = (k + 1) % 3, n = (k + 2) % 3;
        const part = (positions[c + m] - positions[a + m]) * (positions[d + n] - positions[b + n])
          - (positions[c + n] - positions[a + n]) * (positions[d + m] - positions[b + m]);
        for (let corner = 0; corner < 4; corner++) normals[3 * squares[i + corner] + k] += part;
      }
    }
  }
  return neighbourMeans(neighbourMeans(normals, byClass), byClass);
}

function triangulated(squares) {
  const triangles = new Uint32Array(1.5 * squares.length), corners = [0, 1, 2, 0, 2, 3];
  for (let i = 0; i < triangles.length; i++) triangles[i] = squares[4 * ((i / 6) | 0) + corners[i % 6]];
  return triangles;
}
