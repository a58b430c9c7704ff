"""What every package needs: the engine, the database, the clock and the settings."""
