sources:
  analysis:
    weight: 1.0
    encoders: [europe-encoder@1]
processors: [europe-processor-6h@1]
decoders: [europe-decoder@1]
boundaries: [europe-boundary@1, europe-boundary-2@1]
