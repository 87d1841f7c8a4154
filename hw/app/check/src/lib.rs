//! Checks a card, records what it says, and writes its profile, on any board.
