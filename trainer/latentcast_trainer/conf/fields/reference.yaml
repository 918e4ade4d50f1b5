# What the reference decoder writes: WeatherMesh-2's outputs, and sea-level pressure.
surface: [msl, t2m, d2m, u10, v10, u100, v100, tcc, mn2t, mx2t, tp, ssrd]
upper_air: [z, t, u, v, q]
levels: [10, 30, 50, 70, 100, 150, 200, 250, 300, 350, 400, 450, 500, 550, 600, 650, 700, 750, 800,
  850, 900, 925, 950, 975, 1000]
