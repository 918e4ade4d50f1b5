"""The public gRPC endpoint."""
