"""The Actor, its heads, and the Rollout that runs a policy."""
