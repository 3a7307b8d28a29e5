package rxd

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"strconv"
)

// newHalf derives one direction's protection from the key that admission gave
// this connection, if any.
func newHalf(token uint64, key []byte, direction string) half {
	if len(key) == 0 {
		return half{token: token}
	}
	info := "weft rxd 1 " + direction + " " + strconv.FormatUint(token, 16)
	return half{token: token, aead: must(cipher.NewGCM(must(aes.NewCipher(must(hkdf.Key(sha256.New, key, nil, info, 16))))))}
}

// must is for calls that fail only on sizes, which are constant here.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
