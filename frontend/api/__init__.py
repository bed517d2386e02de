"""The public transforms, from function to function: derivatives, batching, loops and branches."""
