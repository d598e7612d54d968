# The preset "muscle" written out, as a start for your own table. Widths and centres are in ppm.
baseline: {start: 1, min: 0.5, max: 1.05}
pools:
  water:
    amplitude: {start: 0.9, min: 0.02, max: 1.05}
    width: {start: 0.6, min: 0.1, max: 10}
    center: {start: 0, min: -1, max: 1}
  phosphocreatine:
    amplitude: {start: 0.02, min: 0, max: 0.2}
    width: {start: 0.5, min: 0.35, max: 1.5}
    center: 2.6
  creatine:
    amplitude: {start: 0.02, min: 0, max: 0.3}
    width: {start: 0.7, min: 0.5, max: 2.5}
    center: 1.95
  amide:
    amplitude: {start: 0.01, min: 0, max: 0.2}
    width: {start: 1, min: 0.7, max: 2}
    center: 3.5
  noe:
    amplitude: {start: 0.03, min: 0, max: 0.3}
    width: {start: 3, min: 2, max: 5}
    center: {start: -3.3, min: -4, max: -2.8}
  mt:
    amplitude: {start: 0.05, min: 0, max: 0.7}
    width: {start: 25, min: 20, max: 100}
    center: {start: -2, min: -4, max: 0}
