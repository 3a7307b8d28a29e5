package fault

// Lack is the error of a host that lacks something, with how to supply it.
type Lack struct{ What, Remedy string }

func (l Lack) Error() string { return l.What + ": " + l.Remedy }
