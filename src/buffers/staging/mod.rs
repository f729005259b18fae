//! Memory near a device, registered with it once and then reused.
