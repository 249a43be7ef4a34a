"""What runs the network: OpenVINO, torch, or the workers of a Dask cluster."""
