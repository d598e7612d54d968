# Brain tissue, for a Bloch-McConnell fit across B1 levels. See docs/bloch-mcconnell.md.
model: bloch_mcconnell
pools:
  amide:
    center: 3.5
    exchange_rate: {start: 50, min: 5, max: 1000}
    t2_s: {start: 0.002, min: 0.0003, max: 0.1}
  guanidine:
    center: 2.0
    exchange_rate: {start: 1000, min: 100, max: 10000}
    t2_s: 0.01
  noe:
    center: -3.5
    fraction: {start: 0.005, min: 0.00001, max: 0.1}
    exchange_rate: {start: 20, min: 2, max: 200}
    t2_s: {start: 0.0006, min: 0.0001, max: 0.01}
  mt:
    shape: super_lorentzian
