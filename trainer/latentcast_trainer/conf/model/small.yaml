# About a million parameters: minutes on a CPU, for grids of up to about 100 x 200.
architecture: weathermesh
width: 128
heads: 4
window: [3, 7, 7]
encoder_layers: 1
processor_layers: 3
decoder_layers: 1
conv_widths: [32, 48]
conv_blocks: 1
slabs: [600, 1000]
forcings: [latitude, time_of_day, time_of_year, solar]
anchor: true
