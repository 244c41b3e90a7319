"""What every kind of store is built on: locations, the manifest, the lease, atomic output."""
