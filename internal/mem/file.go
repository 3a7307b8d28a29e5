package mem

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// FileSpan is the Size bytes at Off in a file. It is a Gatherer.
type FileSpan struct {
	File      *os.File
	Off, Size int64
}

// ErrFile is wrapped by every failure of a FileSpan, beside the cause.
var ErrFile = errors.New("the file failed")

// Len implements Span.
func (f FileSpan) Len() int64 { return f.Size }

// Memory implements Span.
func (f FileSpan) Memory() Memory { return &FileView{FileSpan: f} }

// Joins implements Gatherer.
func (f FileSpan) Joins(other Span) bool {
	o, ok := other.(FileSpan)
	return ok && o.File == f.File
}

// Gather implements Gatherer.
func (f FileSpan) Gather(spans []Span) Span {
	var ranges Ranges
	for _, span := range spans {
		ranges = ranges.Add(span.(FileSpan).Off, span.Len())
	}
	if len(ranges) == 1 {
		return FileSpan{f.File, f.Off, ranges.Len()}
	}
	return fileRanges{f.File, ranges}
}

type fileRanges struct {
	file   *os.File
	ranges Ranges
}

func (f fileRanges) Len() int64 { return f.ranges.Len() }

func (f fileRanges) Memory() Memory {
	return &Selection{Of: Buffer{Indirect: FileSpan{File: f.file}.Memory()}, Ranges: f.ranges}
}

// Read fills dst with the bytes at off in f. A file that ends first gives io.ErrUnexpectedEOF.
func (f FileSpan) Read(dst []byte, off int64) error {
	n, err := f.File.ReadAt(dst, f.Off+off)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s has no byte at offset %d: %w", f.File.Name(), f.Off+off+int64(n), io.ErrUnexpectedEOF)
	}
	return fileFailure(err)
}

// Holds reports whether the file can be read, and is known to have the first n bytes of f.
func (f FileSpan) Holds(n int64) bool {
	info, err := f.File.Stat()
	return err == nil && info.Size()-f.Off >= n && f.Read(make([]byte, 1), 0) == nil
}

// Write stores src at off in f.
func (f FileSpan) Write(src []byte, off int64) error {
	_, err := f.File.WriteAt(src, f.Off+off)
	return fileFailure(err)
}

func fileFailure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrFile, err)
}

// FileView is a FileSpan as one operation's Memory, seen through a staging buffer. A peer may have
// a thousand accesses under way, so it keeps that buffer no longer than it must.
type FileView struct {
	FileSpan
	staging
	err error // the first failure to write since the last Settle
}

// fileWindow is the most that Source reads. Every link takes that much in one piece.
const fileWindow = 32 << 10

// Part implements Divisible.
func (v *FileView) Part(off, n int64) Memory { return FileSpan{v.File, v.Off + off, n}.Memory() }

// Source implements Memory.
func (v *FileView) Source(off, n int64) ([]byte, error) {
	if window := v.held(off, n); window != nil {
		return window, nil
	}
	v.window = nil
	room := v.room(min(n, fileWindow))
	if err := v.Read(room, off); err != nil {
		return nil, err
	}
	v.window, v.start = room, off
	return room, nil
}

// Sink implements Memory.
func (v *FileView) Sink(off, n int64) ([]byte, error) {
	if v.err != nil {
		return nil, v.err
	}
	v.window, v.start = nil, off
	return v.room(n), nil
}

// Filled implements Memory. The next Sink or Settle reports a failure.
func (v *FileView) Filled(n int) {
	v.err = v.Write(v.buffer[:n], v.start)
	v.release()
}

// Settle implements Memory.
func (v *FileView) Settle() error {
	v.release()
	err := v.err
	v.err = nil
	return err
}
