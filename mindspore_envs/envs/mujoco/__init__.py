"""Gymnasium's v5 MuJoCo tasks, on the models that Gymnasium ships."""
