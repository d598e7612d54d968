# Pools for skeletal muscle at low saturation power. Widths and centres are in ppm.
baseline: {start: 1, min: 0.5, max: 1.05}
pools:
  water:
    amplitude: {start: 0.9, min: 0.02, max: 1.05}
    width: {start: 0.6, min: 0.1, max: 5}
    center: {start: 0, min: -1, max: 1}
  phosphocreatine:
    amplitude: {start: 0.02, min: 0, max: 0.2}
    width: {start: 0.5, min: 0.2, max: 1.5}
    center: {start: 2.6, min: 2.4, max: 2.9}
  creatine:
    amplitude: {start: 0.02, min: 0, max: 0.2}
    width: {start: 1, min: 0.3, max: 2.5}
    center: {start: 1.9, min: 1.6, max: 2.2}
  noe:
    amplitude: {start: 0.02, min: 0, max: 0.3}
    width: {start: 3, min: 1, max: 6}
    center: {start: -3.5, min: -4.5, max: -2.5}
  mt:
    amplitude: {start: 0.05, min: 0, max: 0.5}
    width: {start: 25, min: 10, max: 100}
    center: {start: -2, min: -4, max: 0}
