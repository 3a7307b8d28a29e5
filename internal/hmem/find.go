package hmem

// Holds reports whether address is in a device's memory. It is false if there is no driver.
func Holds(address uintptr) bool {
	for _, v := range vendors {
		if v.load() != nil {
			continue
		}
		if a, err := v.Locate(address); err == nil && a.Size > 0 {
			return true
		}
	}
	return false
}
