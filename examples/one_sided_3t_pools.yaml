# Pools for brain at 3 T, for a scan that stops short of the NOE at -3.5 ppm.
# Widths and centres are in ppm. One side of the spectrum cannot place MT, so its centre is fixed.
baseline: 1
pools:
  water:
    amplitude: {start: 0.7, min: 0.02, max: 1}
    width: {start: 1.8, min: 0.3, max: 10}
    center: {start: 0, min: -1, max: 1}
  amide:
    amplitude: {start: 0.02, min: 0, max: 0.2}
    width: 2
    center: 3.5
  guanidine:
    amplitude: {start: 0.02, min: 0, max: 0.2}
    width: 1.5
    center: 2
  mt:
    amplitude: {start: 0.15, min: 0, max: 0.5}
    width: 40
    center: -2.5
