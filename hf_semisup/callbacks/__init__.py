"""What happens around the Trainer's steps: phases, time, guards, interrupts, checkpoints and progress."""
