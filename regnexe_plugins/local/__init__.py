"""`local:<hub repository or path>`: a model that runs in this process and needs no key."""
