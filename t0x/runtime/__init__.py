"""The process and its devices: the mesh, hosts, hardware, compilation and files."""
