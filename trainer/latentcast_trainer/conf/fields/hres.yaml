# IFS HRES as ECMWF's open data has it.
surface: [msl, t2m, d2m, u10, v10, u100, v100]
upper_air: [z, t, u, v, q]
levels: [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
