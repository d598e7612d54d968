name: clustering
k: [2, 3, 4, 5, 7, 10, 20, 35]  # with targets.r_s and targets.r_n
r_s: [10, 30, 50, 70, 90, 120]  # each with every r_n, and with targets.k
r_n: [10, 20, 30, 40, 50, 60]
