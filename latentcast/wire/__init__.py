"""Our types as gRPC messages and back. Nothing here needs torch or Ray."""
