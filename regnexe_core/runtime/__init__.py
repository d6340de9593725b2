"""The one loop: `plan` says which steps are ready, and `perform` takes one."""
