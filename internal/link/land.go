package link

// Land copies a piece of transfer id to where r wants it.
func Land(r Receiver, id uint64, piece []byte) error {
	for len(piece) > 0 {
		to, err := r.Landing(id, len(piece))
		if to == nil || err != nil {
			return err
		}
		n := copy(to, piece)
		r.Landed(n)
		piece = piece[n:]
	}
	return nil
}
