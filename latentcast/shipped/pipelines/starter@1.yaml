sources:
  analysis:
    weight: 1.0
    encoders: [starter-encoder@1, starter-msl-encoder@1]
processors: [starter-processor-6h@1]
decoders: [starter-decoder@1]
