"""The two operations of the loop: plan the next steps, and perform one."""
