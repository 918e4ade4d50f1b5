# The full size. On 721 x 1440 points the latent is 8 x 91 x 180 x 896.
architecture: weathermesh
width: 896
heads: 14
window: [5, 7, 7]
encoder_layers: 3
processor_layers: 10
decoder_layers: 3
conv_widths: [64, 192, 512]
conv_blocks: 1
slabs: [70, 250, 450, 650, 800, 925, 1000]
forcings: [latitude, longitude, time_of_day, time_of_year, solar]
anchor: false
dtype: bfloat16
