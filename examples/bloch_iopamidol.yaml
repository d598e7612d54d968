# A solution of iopamidol, for a Bloch-McConnell fit across B1 levels. See docs/bloch-mcconnell.md.
model: bloch_mcconnell
# The water line and the hydroxyls beside it are left out. A liquid's line is so narrow that the
# spread of B0 within a tube shapes it, which the equations do not describe.
exclude_ppm: [[-2.5, 2.5]]
pools:
  water:
    t2_s: {start: 0.5, min: 0.02, max: 4}
  amide_4p2:
    center: {start: 4.2, min: 4.0, max: 4.5}
    exchange_rate: {start: 800, min: 20, max: 20000}
    t2_s: 0.05
  amide_5p5:
    center: {start: 5.5, min: 5.3, max: 5.8}
    exchange_rate: {start: 2000, min: 20, max: 50000}
    t2_s: 0.05
  hydroxyl:
    center: 1.8
    exchange_rate: {start: 2000, min: 100, max: 50000}
    t2_s: 0.05
